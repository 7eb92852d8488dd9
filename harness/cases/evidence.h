#pragma once

#include "harness/cases/execute.h"
#include "harness/classify/classify.h"

namespace ckptcheck {

// Thrown when a check cannot go on. The finding says why, and is never a pass.
struct Unproven : std::exception {
  explicit Unproven(Finding reason) : finding(std::move(reason)) {}

  Finding finding;
};

// The runs of one case, and what they left.
class Evidence {
 public:
  // `folder` must exist, and be canonical. The other arguments must outlive this.
  Evidence(const Case& spec, const Plan& plan, const Setup& setup, fs::path folder)
      : case_(spec), plan_(plan), setup_(setup), folder_(std::move(folder)) {}

  // Its parent must have been executed, and have a checkpoint.
  const RunResult& execute_run(RunId run);

  const TrainerFile& trainer() const { return setup_.trainer; }
  const fs::path& folder() const { return folder_; }
  const RunResult& run(RunId run) const { return runs_.at(run); }
  // The runs that `run` resumes, earliest first, and then itself.
  std::vector<const RunResult*> chain(RunId run) const;
  // A second, separate execution of a run, to learn whether the trainer repeats itself.
  const RunResult& repeat(RunId run);

  std::int64_t step(RunId run, const StepRef& step) const;
  Classification classification() const;

  // Empty if the view's branch selects nothing.
  Tree tree(const View& view) const;
  // Throws an Error, with the nearest key, if it selects nothing.
  Tree filled_tree(const View& view) const;
  Tree checkpoint_tree(const RunResult& run) const;

 private:
  RunResult start(RunId run, const std::string& folder_name);
  Tree whole_tree(const View& view) const;
  Tree weights(const View& view) const;

  const Case& case_;
  const Plan& plan_;
  const Setup& setup_;
  fs::path folder_;
  Habits habits_;
  std::map<RunId, RunResult> runs_;
  std::map<RunId, RunResult> repeats_;
  mutable std::optional<Classification> derived_;
};

}  // namespace ckptcheck
