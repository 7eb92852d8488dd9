#pragma once

#include "harness/cases/evidence.h"
#include "harness/compare/compare.h"

namespace ckptcheck::expect {

// `continues`, judged by the metrics files and the final checkpoints of a trainer that writes no trace.
void continues_untraced(Evidence& evidence, RunId run, RunId control, const Tolerance& tolerance,
                        Verdict& verdict);

}  // namespace ckptcheck::expect
