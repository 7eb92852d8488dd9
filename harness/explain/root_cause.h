#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

namespace ckptcheck {

// Names the root causes of a divergence in the probe's trace, and leaves out what follows from them.
Findings explain_probed(const Ground& ground, const RankComparison& comparison, const Trial& trial);

}  // namespace ckptcheck
