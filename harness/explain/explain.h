#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

namespace ckptcheck {

// Words a judgement, the root cause first. Each ground gives at least one finding, and all of those have its
// status, so nothing here can change a verdict.
Findings explain(const Judgement& judgement, const Trial& trial);

}  // namespace ckptcheck
