#pragma once

#include "harness/tree/vectors.h"
#include "reference_impl/backend/cpu/team.h"
#include "reference_impl/backend/ops.h"

namespace ckptcheck::reference::cpu {

// The result depends on neither the team's size nor the vectors.
void execute(const Op& op, Team& team, Vectors vectors = widest_vectors());

}  // namespace ckptcheck::reference::cpu
