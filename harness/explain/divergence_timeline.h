#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

namespace ckptcheck {

// Both runs side by side, for reports: the `divergence` of docs/ci.md. `findings` are why they differ.
// Null if neither a trace nor a log shows a step.
Value divergence_timeline(const Judgement& judgement, const Trial& trial, const Findings& findings);

}  // namespace ckptcheck
