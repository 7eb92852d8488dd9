#pragma once

#include "harness/judge/judgement.h"

// The second half of judging a resume: docs/verdicts.md. Like the first it starts no process itself, and
// gives the same judgement for the same results of its experiments.
namespace ckptcheck {

// Whether live state differs that neither a declaration nor the launch explains. A second control must then
// show which of it is chance.
bool has_suspects(const Trial& trial, const Policy& policy);

// Settles the live state that differs, and verifies the causes of a FAIL. It may turn a PASS into a FAIL or
// an INCONCLUSIVE, and clear the numbers of a checkpoint that steer nothing.
void investigate(const Trial& trial, const Policy& policy, const Laboratory& laboratory,
                 Judgement& judgement);

}  // namespace ckptcheck
