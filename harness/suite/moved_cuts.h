#pragma once

#include "harness/run/run_result.h"

// A trainer with no {stop} is cut at its next save, and a report must not name the cut that it passed over.
namespace ckptcheck {

struct MovedCut {
  std::string run;
  std::string axis;   // of the matrix, if the cut is its value
  std::string named;  // as the case has it: "3", "epoch_end"
  std::int64_t asked_step = 0;
  std::int64_t step = 0;
  bool exact = true;               // or the trainer shows only a step near that of its save
  std::optional<bool> ends_epoch;  // whether `step` does, if that is known

  // "cut=epoch_end", or "a cut at step 3".
  std::string asked() const;
  // "cut at step 6, inside an epoch; not tested: cut=epoch_end (step 5)".
  std::string text() const;
};

using MovedCuts = std::vector<MovedCut>;

// Of the runs that were `made`, those that were cut elsewhere than `plan` has it, or may have been.
MovedCuts find_moved_cuts(const Plan& plan, const std::map<RunId, const RunResult*>& made,
                          const TrainerFile& trainer);

// The name and the title that the case would have if it asked for the cuts that were tested.
std::string name_as_tested(const Case& spec, const MovedCuts& cuts);
std::string title_as_tested(const Case& spec, const MovedCuts& cuts);

// What a suite with these cuts leaves untested, and how to test it.
std::string advice_on(const MovedCuts& cuts);

Value to_value(const MovedCuts& cuts);

}  // namespace ckptcheck
