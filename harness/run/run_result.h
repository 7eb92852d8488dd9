#pragma once

#include "harness/crash/fault_injection.h"
#include "harness/isolate/sandbox.h"
#include "harness/launch/checkpoint_pattern.h"
#include "harness/launch/process.h"
#include "harness/record/record.h"
#include "harness/run/plan.h"

namespace ckptcheck {

// Thrown when a run or a check cannot go on. The finding says why, and is never a pass.
struct Unproven : std::exception {
  explicit Unproven(Finding reason) : finding(std::move(reason)) {}
  Finding finding;
};

// When to send the signal of a run that has one.
struct SignalRule {
  std::int64_t after =
      0;  // so many of its own updates or steps if the probe places it, and otherwise logged steps
  bool by_probe = false;
  Words outputs;  // the files that are no part of a save, such as one that shows the progress
};

// What came of that signal.
struct SignalOutcome {
  Exit exit;  // as the process really ended
  bool is_overdue = false;
  bool saved = false;             // a checkpoint changed after it
  bool saved_in_handler = false;  // before the interrupted code went on
  Words other_files;              // that are new after it, and no checkpoint
  // When it came: the updates that the probe had seen, or without the probe the last step that was logged.
  std::int64_t sent_after = 0;
};

// Ending a script that has no {stop}, just after it has completed a save, or ending any by a signal.
struct StopRule {
  // If the probe sees the updates: how many must come first, and how many ranks it holds between them.
  std::optional<std::int64_t> updates;
  std::size_t ranks = 1;
  // Whether the probe lets the script run until then, so that a background save overlaps a step.
  bool runs_free = false;
  std::size_t files = 0;  // without the probe: the fewest that a complete checkpoint has, if that is known
  std::optional<SignalRule> signal;
};

struct RunResult;

// In a case's folder, beside `out`.
inline constexpr const char* kMovedFolder = "moved";

// Every run of a case works in CASE_FOLDER/out, which is then moved to CASE_FOLDER/runs/NAME. So a run
// resumes at the path at which its parent stopped.
struct RunRequest {
  RunPlan plan;
  const RunResult* parent = nullptr;  // which must have succeeded
  fs::path case_folder;
  std::string folder_name;
  std::optional<StopRule> stop_rule;  // for a trainer with no {stop}
  crash::Injection injection;         // for a run that is recorded
  // It is given the newest path that looks like a checkpoint, as a restart script would be.
  bool takes_newest = false;
  // Fills its output folder, which is otherwise a copy of its parent's.
  std::function<void(const fs::path& out)> lay_out;
  // For a run that discovers: it is asked again and again whether to end the run.
  std::function<bool(const fs::path& probe_folder)> has_seen_enough;
};

// A run's record, with where it lies and how its process ended. Every path is in the run's own folder.
struct RunResult : Record {
  RunRequest request;
  fs::path folder;
  fs::path working;  // where the files of `live` were while it ran, which for a trainer in place is its layer
  Exit exit;
  bool was_ended_at_total = false;      // by the probe, which counts as an exit of its own
  bool forked = false;                  // from a process that had imported its libraries
  std::optional<SignalOutcome> signal;  // if one was sent
  bool wrote_old_folder = false;        // although its output folder had moved
  std::string processor;
  std::optional<Saved> saved;
  std::int64_t step_at_save = 0;  // the last that it had logged, if the harness ended it
  std::optional<fs::path> checkpoint;
  std::optional<fs::path> source;          // the checkpoint that it started from, after any edit or damage
  std::optional<isolate::Layer> layer;     // what it wrote outside the harness's folders, if it was isolated
  std::vector<fs::path> links_into_layer;  // relative to `out()`
  std::set<std::string> inherited;         // the files in `out()` that it found, and left as they were
  std::set<std::string> opened;            // those that it found, and read
  // While it runs, if it saves to S3: brings the copies of its objects up to date.
  std::function<void()> fetch_objects;

  // As it is before the run starts.
  static RunResult of(const RunRequest& request);

  // As it was asked for. A cut may have moved since, so `start` and `stop` are the record's.
  const RunPlan& plan() const { return request.plan; }
  const RunSpec& spec() const { return *request.plan.spec; }

  // A signal ended it before it had done anything that the next run could go on from.
  bool is_void() const { return signal && stop == start; }

  fs::path log() const { return folder / "log.txt"; }
  fs::path out() const { return folder / "out"; }
  fs::path mirror() const { return folder / "out-through-links"; }
  // Where to read what the run saw at a path in {out}. That is in `out()`, unless a link leads into its
  // layer.
  fs::path written(const fs::path& relative = ".") const;
  fs::path outputs() const { return folder / "outputs.safetensors"; }
  fs::path trace_file() const { return folder / "trace.jsonl"; }
  fs::path recording() const { return folder / "recording"; }
  fs::path probe_folder() const { return folder / "probe"; }
};

// Runs that resume each other, earliest first.
using Chain = std::vector<const RunResult*>;

// What the earlier runs of a case have shown about the trainer.
struct TrainerTraits {
  std::optional<bool> counts_from_zero;
  std::int64_t counts_per_step = 1;  // in its log
  bool logs_every_step = false;
  std::optional<bool> saves_a_folder;
  std::optional<Saved> example;           // of a checkpoint's name
  std::set<std::string> idle_complaints;  // lines about disk space that did not keep a run from succeeding

  // Of a row in its log.
  std::int64_t step_of(std::int64_t count) const {
    const std::int64_t before = counts_from_zero.value_or(false) ? count : count - 1;
    return before < 0 ? 0 : (before / counts_per_step) + (before < INT64_MAX ? 1 : 0);
  }
};

}  // namespace ckptcheck
