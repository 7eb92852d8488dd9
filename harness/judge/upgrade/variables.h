#pragma once

#include "harness/judge/upgrade/upgrade.h"

// The script's own variables, such as a best score or a patience counter, just after the resume.
namespace ckptcheck {

// `saved` is what the pinned checkpoint holds.
std::vector<RestoredVariable> restored_variables(const PinnedRuns& runs, const Tree& saved);

// One ground for each that today's resume has lost.
Grounds lost_variables(const Trial& trial, const Policy& policy, Judgement& judgement);

}  // namespace ckptcheck
