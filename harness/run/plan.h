#pragma once

#include <chrono>

#include "harness/case/case.h"
#include "harness/explain/findings.h"
#include "harness/launch/trainer_file.h"

namespace ckptcheck {

// The steps after which a script's saves and epochs recur, and the cut that is also made after its late
// events.
struct Recurrence {
  std::int64_t period = 0;
  std::int64_t cut = 0;
};

// What every case of a suite is run with.
struct Setup {
  TrainerFile trainer;
  Words standard_options;                // names that are spelt right even if this trainer lacks them
  fs::path bin;                          // fills {bin}
  std::optional<double> timeout;         // overrides the trainer file's and the case's
  std::optional<std::string> fault;      // injected into every run
  std::optional<std::string> device;     // one of the trainer's, for runs that name none
  std::optional<Finding> device_absent;  // why every case is skipped
  fs::path probe_source;
  bool fast = false;
  bool traced = false;  // its runs are isolated by tracing, even where overlays are allowed
  bool jobs_given = false;
  bool guesses_signal = false;           // the trainer handles it, but nobody has said that it then saves
  bool keeps_every_run = false;          // of a sweep, however large
  std::optional<Recurrence> recurrence;  // of a script that trains on after its total
  std::optional<std::int64_t> seed;      // for the runs that name none
  SweepOptions sweeps;
  std::optional<std::chrono::steady_clock::time_point> deadline;  // after which no experiment begins
  std::function<void(const std::string&)> on_experiment = [](const std::string& /*what*/) {};

  bool probes() const { return trainer.probe && !probe_source.empty(); }
  bool can_stop() const { return trainer.passes(trainer.train, "stop"); }
  // Null unless `fault` is one that replaces a rules file.
  const ListedFault::Rules* faulty_rules() const;
  double timeout_of(std::optional<double> stated) const;
};

// A run, worked out for one trainer.
struct RunPlan {
  const RunSpec* spec = nullptr;
  std::string name;
  std::int64_t total = 0;
  std::int64_t start = 0;  // it must make the steps after `start`, up to and including `stop`
  std::int64_t stop = 0;
  std::optional<std::int64_t> block_save;
  std::vector<OptionUse> options;  // those that stand for files get their paths when the run starts
  double timeout = 0;
  std::string device;  // empty if the trainer file lists none
  std::optional<std::int64_t> ranks;
  std::int64_t updates_before = 0;  // in the runs that it resumes, once those are over
  Value experiment;                 // further settings for the probe, if it is one
  std::size_t generation = 0;       // how many resumes lead to it

  bool ended_by_harness = false;  // after its first save from `stop` on
  bool gathers = false;           // whole tensors, to be compared with those of another number of ranks
  bool hashes_as_files = false;   // so that its tensors can be found in a pin's files and traces
  bool probe_answers = false;     // its attribute requests
  bool is_control = false;
  bool other_hash_seed = false;  // than its generation has
  bool other_seed = false;       // the same for the injected seed
  bool discovers = false;        // the probe lists all that it does, and ends it on request
  bool fast_clock = false;
  bool looks_at_start = false;  // the census lists its variables after its first update
  bool other_rounding = false;  // other kernels, and weights that are nudged by their last bit
  bool shared = false;          // with the other cases that have the same control

  std::int64_t steps() const { return stop - start; }
};

struct Plan {
  std::vector<RunPlan> runs;
  std::optional<Finding> skip;  // what the trainer lacks
};

// Throws a PlacedError for a mistake in the case, even if the case would be skipped.
Plan make_plan(const Case& spec, const Setup& setup);

}  // namespace ckptcheck
