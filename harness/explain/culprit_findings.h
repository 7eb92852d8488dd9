#pragma once

#include "harness/judge/judgement.h"

// The words for what experiments showed.
namespace ckptcheck {

// For the grounds kLostLater and kUnproven.
Finding explain_live_state(const Ground& ground, const Judgement& judgement, const Trial& trial);

// Puts the verified causes first, and makes every other finding their symptom. If there are none, it adds
// what the experiments left open.
void add_culprits(Findings& findings, const Judgement& judgement, const Trial& trial);

}  // namespace ckptcheck
