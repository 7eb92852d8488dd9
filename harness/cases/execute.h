#pragma once

#include "harness/cases/plan.h"
#include "harness/launch/process.h"
#include "harness/trace/metrics.h"
#include "harness/trace/trace.h"

namespace ckptcheck {

// What one run left. Every path is in the run's own folder, and holds only what this run wrote.
struct RunResult {
  const RunPlan* plan = nullptr;
  fs::path folder;
  Words command;
  Exit exit;
  std::optional<Trace> trace;
  std::vector<LoggedLoss> metrics;  // counted from 1, even if the trainer counts from 0
  bool logs_every_step = false;     // as a fresh run of this case did
  std::optional<fs::path> checkpoint;
  std::optional<fs::path> source;  // the checkpoint that it started from, after any edit or damage

  const RunSpec& spec() const { return *plan->spec; }
  const std::string& name() const { return plan->spec->name; }
  fs::path log() const { return folder / "log.txt"; }
  fs::path out() const { return folder / "out"; }
  fs::path outputs() const { return folder / "outputs.safetensors"; }
};

// What the earlier runs of a case have shown about the trainer.
struct Habits {
  std::optional<bool> counts_from_zero;
  bool logs_every_step = false;
  std::optional<bool> saves_a_folder;
};

// Every run of a case works in CASE_FOLDER/out, which is then moved to `folder`. So a run resumes at the path
// at which its parent stopped, and a control run sees the same paths too. `parent` must have succeeded.
RunResult execute(const RunPlan& plan, const RunResult* parent, const Setup& setup,
                  const fs::path& case_folder, const fs::path& folder, Habits& habits);

// Where the trainer file says that the checkpoint of a step is, relative to the output folder.
fs::path checkpoint_path(const TrainerFile& trainer, std::int64_t step);

}  // namespace ckptcheck
