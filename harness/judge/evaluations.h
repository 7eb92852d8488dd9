#pragma once

#include "harness/judge/judgement.h"

namespace ckptcheck {

// The first evaluation after a cut that makes fewer passes than the control's does there, from the same
// lines. An evaluation that only one run makes is no fault, and nor is a length that the control has
// elsewhere. `repeat` must agree with the control, if it is given.
std::optional<Ground> short_evaluation(const Trial& trial, const Record* repeat);

}  // namespace ckptcheck
