#pragma once

#include <list>

#include "harness/judge/experiment.h"
#include "harness/run/runs.h"

namespace ckptcheck {

// Thrown when a run of an experiment fails, which is that experiment's result.
struct FailedExperiment {
  Impact impact;
};

// What the probe of the first rank noted.
Value notes_of(const Record& run);
// False for a script with no optimizer.
bool counts_updates(const Record& run);

// Starts the runs of the experiments on one resume, and keeps their budget. Each run is like one of the
// case's own, with more settings for the probe. Their folders last as long as this does.
class ExperimentRuns {
 public:
  // The arguments must outlive this.
  ExperimentRuns(Runs& runs, const Chain& chain, const RunResult& control);
  ExperimentRuns(const ExperimentRuns&) = delete;
  ExperimentRuns& operator=(const ExperimentRuns&) = delete;
  ~ExperimentRuns();

  bool has_time() const;
  // How long a longer run may be, going by this one.
  std::int64_t affordable_steps(const RunResult& run) const;

  RunRequest request_like(const RunResult& run, const Experiment& experiment, Value::List experiments);
  Value::List advance_of(const Experiment& experiment) const;
  // Throws FailedExperiment, or Unproven for an interruption.
  const RunResult& start(RunRequest request, Effect if_it_fails, std::string_view repeat = "");
  void forget(const RunResult& run);
  const fs::path& new_folder(std::string_view name);

  // This makes a survey, unless one has been noted.
  const Value& survey_notes();
  void note_survey(const Value& notes) { survey_notes_ = notes; }

 private:
  Value settings_for(const Experiment& experiment, Value::List experiments);

  Runs& runs_;
  const Chain& chain_;
  const RunResult& control_;
  double budget_;
  double seconds_spent_ = 0;
  std::optional<Value> survey_notes_;
  std::list<RunResult> kept_;
  std::vector<fs::path> folders_;
};

}  // namespace ckptcheck
