#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

// Whether a resume takes up its checkpoint at all.
namespace ckptcheck {

// The question kRestores: the state that the last run starts with, against the state that its parent saved.
void judge_restoration(const Trial& trial, const Policy& policy, Judgement& judgement);

// Whether that needs an unbroken run, to confirm what the probe only suspects.
bool needs_a_control(const Lineage& runs);

// Reads the experiment kResumeFromEnd. A script that goes on from its checkpoint has nothing left to do
// there, and one that ignores it trains up to the cut again. Empty if it goes on.
std::optional<Ground> doubt_of_resuming(const Trial& trial, std::size_t run, const Tolerance& tolerance);

}  // namespace ckptcheck
