#pragma once

#include <deque>

#include "harness/run/execute.h"

namespace ckptcheck {

// Thrown when a check cannot go on. The finding says why, and is never a pass.
struct Unproven : std::exception {
  explicit Unproven(Finding reason) : finding(std::move(reason)) {}

  Finding finding;
};

// What a chain of runs is held against.
struct Control {
  Chain chain;
  // A second, separate execution of its last run, to learn whether the trainer repeats itself.
  std::function<const RunResult&()> again;

  const RunResult& run() const { return *chain.back(); }
};

// Executes the runs of one case, and the controls that judging them turns out to need.
class Runs {
 public:
  // `folder` must exist, and be canonical. The other arguments must outlive this.
  Runs(const Plan& plan, const Setup& setup, Workspace& workspace, fs::path folder)
      : setup_(setup),
        workspace_(workspace),
        folder_(std::move(folder)),
        planned_(plan.runs),
        plans_(plan.runs.begin(), plan.runs.end()) {}

  // Its parent must have been executed, and have a checkpoint.
  const RunResult& execute_run(RunId run);
  // A run that the case does not name, and that nothing here keeps.
  RunResult execute_aside(const RunRequest& request) { return execute(request, setup_, workspace_, traits_); }

  const TrainerFile& trainer() const { return setup_.trainer; }
  const Setup& setup() const { return setup_; }
  const fs::path& folder() const { return folder_; }
  const RunResult& run(RunId run) const { return runs_.at(run); }
  // The runs that `run` resumes, and then itself.
  Chain chain(RunId run) const;

  Control control(RunId run);
  // The first run of that chain, but going on to the step at which `run` stops.
  Control unbroken(RunId run);

  // A cut that the case names moves to the save after which the harness ended the run.
  std::int64_t step(RunId run, const StepRef& step) const;

 private:
  RunResult start(const RunPlan& plan, const std::string& folder_name, std::optional<StopRule> rule = {});
  const RunResult& extra(const RunPlan& like, std::int64_t stop, bool again);
  const RunResult& unbroken(RunId run, std::int64_t stop, bool again = false);
  std::int64_t updates_before(RunId run) const;
  StopRule stop_rule(RunId run);
  void move_cut(RunId run, std::int64_t step);
  void place_cut(RunId run);
  void count_updates(RunId run);

  const Setup& setup_;
  Workspace& workspace_;
  fs::path folder_;
  const std::vector<RunPlan>& planned_;
  std::deque<RunPlan> plans_;  // as they turned out; those of the extra runs follow the case's
  TrainerTraits traits_;
  std::map<RunId, RunResult> runs_;
  std::map<std::string, RunResult> extras_;
};

}  // namespace ckptcheck
