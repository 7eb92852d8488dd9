#pragma once

#include "harness/expect/evidence.h"

namespace ckptcheck {

// Both runs side by side, for reports: the `divergence` of docs/reports.md. `findings` are why they differ.
// Null if neither a trace nor the metrics show a step.
Value course_of(const Chain& chain, const Control& control, const Words& ignore, const Findings& findings);

}  // namespace ckptcheck
