#pragma once

#include "harness/run/experiment_runs.h"

namespace ckptcheck {

// Carries out the experiments on one resume. It chooses the runs that each needs, and compares them.
class Experiments {
 public:
  // The arguments must outlive this.
  Experiments(Runs& runs, const Chain& chain, const RunResult& control, const Policy& policy)
      : runs_(runs), chain_(chain), control_(control), policy_(policy), own_(runs, chain, control) {}

  bool has_time() const { return own_.has_time(); }

  // A run that fails is a result. Only an interruption is thrown, as Unproven.
  ExperimentResult run(const Experiment& experiment);

 private:
  // The runs that the resumes of one total and one advance have in common.
  struct Baseline {
    const RunResult* first = nullptr;
    const RunResult* control = nullptr;
    const RunResult* donor = nullptr;
    fs::path grafts;
    std::map<Request, const Record*> repeats;
  };

  ExperimentResult on_control(const Experiment& experiment);
  ExperimentResult on_events(const Experiment& experiment);
  ExperimentResult on_resume(const Experiment& experiment);
  void list_state_at_cuts(const Chain& made, const Record& donor, ExperimentResult& result) const;
  std::optional<ExperimentResult> healed(const Experiment& experiment, const ExperimentResult& result,
                                         const Record& resumed);
  ExperimentResult compare(const Lineage& runs, const Experiment& experiment);

  const RunResult& control_for(const Experiment& experiment);
  const RunResult& donor_for(const Experiment& experiment, const RunResult& first);
  const Record* grant(Request request, const Experiment& experiment);

  Runs& runs_;
  const Chain& chain_;
  const RunResult& control_;
  const Policy& policy_;
  ExperimentRuns own_;
  const RunResult* unmoved_ = nullptr;  // the control that looked for late events
  std::int64_t delivered_ = 0;          // batches that the resumed run takes before its first pass
  std::map<std::string, Baseline> baselines_;
};

}  // namespace ckptcheck
