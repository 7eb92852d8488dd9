#pragma once

#include "harness/cases/evidence.h"
#include "harness/trace/divergence.h"

namespace ckptcheck {

// Compares a chain of runs with a control, step by step. Every run must have a trace with its planned steps.
class HistoryCheck {
 public:
  HistoryCheck(Evidence& evidence, RunId run, RunId control, const Tolerance& tolerance);

  // Where they first part. Throws Unproven if the control does not repeat itself up to there.
  Divergences divergence();

  // For runs that did not part: throws Unproven unless enough was observed to call them equal, and notes what
  // the agreement does not cover.
  void conclude(Verdict& verdict) const;

 private:
  Evidence& evidence_;
  RunId run_;
  RunId control_;
  Tolerance tolerance_;
  History actual_;
  History expected_;
};

bool shows_weights(const Moment* moment);

// Notes what a PASS does not cover: the components that ended as they started, and those that were neither
// compared at the end nor `seen` elsewhere.
void note_limits(const Moment* start, const State& end, std::set<Component> seen, const Tolerance& tolerance,
                 Verdict& verdict);

// Throws an Error if the control stops before the run does.
void require_long_control(const RunResult& run, const RunResult& control);

}  // namespace ckptcheck
