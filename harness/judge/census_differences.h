#pragma once

#include "harness/judge/suspects.h"

// Comparing the census of a resumed run with the control's: docs/verdicts.md.
namespace ckptcheck {

// Whether the two runs have a census of the same moment.
bool can_compare_live_state(const Record& run, const Record& control);

// What differs at the latest such moment, on any rank.
Suspects live_differences(const Record& run, const Record& control);

// What the control's census could not read, and what the control has and the resumed run's could not read or
// find.
Words unread_paths(const Record& run, const Record& control);

// What differs where an experiment can restore it. `moving` is a whole run of the control. The donor's
// `look` at its last cut is "cut", and those before it are "cut 1" and so on.
Suspects differences_at_cut(const Record& resumed, const Record& donor, const Record& moving,
                            const std::string& look = "cut");

// Those of the values that hold no lost state, however noisy the trainer is: at the head of its loop the
// resumed run has the bits that its parent saved, or has yet to make a variable that the control makes anew
// too. `resumed` and `donor` are the experiments that list the state at the cut, and `control` knows each
// value's other names.
Words carried_over(const Suspects& values, const Record& resumed, const Record& parent, const Record& control,
                   const Record& donor = {});

}  // namespace ckptcheck
