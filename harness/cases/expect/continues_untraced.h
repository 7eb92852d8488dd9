#pragma once

#include "harness/cases/evidence.h"
#include "harness/compare/compare.h"

namespace ckptcheck::expect {

// `continues`, judged by the metrics files and the final checkpoints of a trainer that writes no trace.
void continues_untraced(const Evidence& evidence, const Chain& chain, const Control& control,
                        const Tolerance& tolerance, Verdict& verdict);

}  // namespace ckptcheck::expect
