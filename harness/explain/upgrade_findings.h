#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

namespace ckptcheck {

// For the question kUpgrades. Empty if the ground is worded as it is for any resume.
Findings explain_upgrade(const Ground& ground, const Trial& trial);

}  // namespace ckptcheck
