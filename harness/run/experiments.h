#pragma once

#include <list>

#include "harness/judge/experiment.h"
#include "harness/run/runs.h"

namespace ckptcheck {

// Carries out the experiments on one resume. Each is a set of runs like the case's own, in their own folders,
// with more settings for the probe.
class Experiments {
 public:
  // The arguments must outlive this.
  Experiments(Runs& runs, const Chain& chain, const RunResult& control, const Policy& policy);
  Experiments(const Experiments&) = delete;
  Experiments& operator=(const Experiments&) = delete;
  ~Experiments();

  bool has_time() const;

  // A run that fails is a result. Only an interruption is thrown, as Unproven.
  ExperimentResult run(const Experiment& experiment);

 private:
  struct Failure {
    Impact impact;
  };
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

  const Value& survey_notes();
  Value settings_for(const Experiment& experiment, Value::List experiments);
  Value::List advance_of(const Experiment& experiment) const;
  RunRequest request_like(const RunResult& run, const Experiment& experiment, Value::List experiments);
  const RunResult& start(RunRequest request, Effect if_it_fails, std::string_view repeat = "");
  const RunResult& control_for(const Experiment& experiment);
  const RunResult& donor_for(const Experiment& experiment, const RunResult& first);
  const Record* grant(Request request, const Experiment& experiment);
  std::int64_t affordable_steps(const RunResult& run) const;

  Runs& runs_;
  const Chain& chain_;
  const RunResult& control_;
  const Policy& policy_;
  double budget_;
  double seconds_spent_ = 0;
  std::optional<Value> survey_notes_;
  const RunResult* unmoved_ = nullptr;  // the control that looked for late events
  std::int64_t delivered_ = 0;          // batches that the resumed run takes before its first pass
  std::map<std::string, Baseline> baselines_;
  std::list<RunResult> kept_;
  std::vector<fs::path> folders_;
};

}  // namespace ckptcheck
