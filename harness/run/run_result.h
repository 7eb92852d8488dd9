#pragma once

#include "harness/isolate/sandbox.h"
#include "harness/launch/checkpoint_pattern.h"
#include "harness/launch/process.h"
#include "harness/record/metrics.h"
#include "harness/record/trace.h"
#include "harness/run/plan.h"

namespace ckptcheck {

// What one run left. Every path is in the run's own folder, and holds only what this run wrote.
struct RunResult {
  const RunPlan* plan = nullptr;
  fs::path folder;
  fs::path live;  // what {out} was while it ran
  Words command;
  Exit exit;
  bool forked = false;  // from a process that had imported its libraries

  std::optional<Trace> trace;  // of the first rank
  std::vector<Trace> other_ranks;
  std::optional<std::string> blind;  // why the probe's traces were set aside
  std::vector<LoggedLoss> metrics;   // counted from 1, even if the trainer counts from 0
  bool logs_every_step = false;      // as a fresh run of this case did

  // The probe counts optimizer updates, of which a script's step may have several or none.
  std::optional<std::int64_t> due_updates;
  bool steady = true;  // every step has the same number of them

  std::optional<Saved> saved;
  Stamps found;                   // of the checkpoints that were there when it started
  std::int64_t step_at_save = 0;  // the last that it had logged, if the harness ended it
  std::optional<fs::path> checkpoint;
  std::optional<fs::path> source;  // the checkpoint that it started from, after any edit or damage

  std::optional<isolate::Layer> layer;     // what it wrote outside the harness's folders, if it was isolated
  std::vector<fs::path> links_into_layer;  // relative to `out()`

  const RunSpec& spec() const { return *plan->spec; }
  const std::string& name() const { return plan->name; }
  fs::path log() const { return folder / "log.txt"; }
  fs::path out() const { return folder / "out"; }
  fs::path mirror() const { return folder / "out-through-links"; }
  // Where to read what the run saw at a path in {out}. That is in `out()`, unless a link leads into its
  // layer.
  fs::path written(const fs::path& relative = ".") const {
    bool linked = false;
    for (const fs::path& link : links_into_layer)
      linked = linked || is_inside(relative, link) || is_inside(link, relative);
    const fs::path root = linked ? mirror() : out();
    return relative == "." ? root : root / relative;
  }
  fs::path outputs() const { return folder / "outputs.safetensors"; }
  fs::path trace_file() const { return folder / "trace.jsonl"; }
  fs::path recording() const { return folder / "recording"; }
  fs::path probe_folder() const { return folder / "probe"; }

  bool is_probed() const { return trace && trace->probe; }
  bool was_ended() const { return exit.kind == Exit::Kind::kEnded; }
  std::int64_t updates() const { return trace ? std::ssize(trace->steps) : 0; }

  std::vector<const Trace*> ranks() const {
    std::vector<const Trace*> all;
    if (trace) all.push_back(&*trace);
    for (const Trace& each : other_ranks) all.push_back(&each);
    return all;
  }
};

// Runs that resume each other, earliest first.
using Chain = std::vector<const RunResult*>;

// What the earlier runs of a case have shown about the trainer.
struct TrainerTraits {
  std::optional<bool> counts_from_zero;
  bool logs_every_step = false;
  std::optional<bool> saves_a_folder;
  std::optional<Saved> example;           // of a checkpoint's name
  std::set<std::string> idle_complaints;  // lines about room that did not keep a run from succeeding
};

}  // namespace ckptcheck
