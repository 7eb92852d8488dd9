#pragma once

#include "harness/judge/divergence.h"
#include "harness/run/runs.h"

namespace ckptcheck {

// Compares one rank of a chain of runs with a control, update by update. Every run must have that rank's
// trace.
class HistoryCheck {
 public:
  HistoryCheck(Chain chain, Control control, std::size_t rank, const Tolerance& tolerance, Words ignore);

  const Chain& chain() const { return chain_; }
  const RunResult& control() const { return control_.run(); }
  std::size_t rank() const { return rank_; }
  const History& actual() const { return actual_; }
  const History& expected() const { return expected_; }

  // All that differs in its bits and may matter, whatever the tolerance and the cause.
  const Divergences& differences() const { return exact_; }
  // What differs although two controls agree on it, at the first such moment. This may repeat the control.
  Divergences causes();
  // Whether the controls agree on one of a step's inputs, at every step.
  bool is_settled(Component component, const std::string& key);

  // If there is no cause: throws Unproven unless the runs agree and enough was observed to call them equal,
  // and notes what the agreement does not cover.
  void conclude(Verdict& verdict);

  // An update of the chain in the trainer's steps: the number, and "step 8" or "update 15 (step 8)".
  std::int64_t step_of(std::int64_t update) const;
  std::string show_update(std::int64_t update) const;

 private:
  Divergences compared(const History& history, const Tolerance& tolerance,
                       std::set<std::string>& left_out) const;
  void repeat_control();
  void require_observed(std::set<Component>& seen) const;

  Chain chain_;
  Control control_;
  std::size_t rank_;
  Tolerance tolerance_;
  Words ignore_;
  bool probed_;
  History actual_;
  History expected_;
  std::set<std::string> left_out_;
  Divergences exact_;
  Divergences found_;                 // under the tolerance
  std::optional<Divergences> noise_;  // between the controls, under the tolerance
  std::set<std::string> unsettled_;   // labels, with "end " before those that differ only there
};

// One for each rank. Throws Unproven if a run lacks a trace, or the runs differ in their ranks or their
// observer.
std::vector<HistoryCheck> history_checks(const Chain& chain, const Control& control,
                                         const Tolerance& tolerance, const Words& ignore);

bool shows_weights(const Moment* moment);

// Notes what a PASS does not cover: the components that ended as they started, and those that were neither
// compared at the end nor `seen` elsewhere.
void note_limits(const Moment* start, const State& end, std::set<Component> seen, const Tolerance& tolerance,
                 Verdict& verdict);

// Throws an Error if the control stops before the run does.
void require_long_control(const RunResult& run, const RunResult& control);

}  // namespace ckptcheck
