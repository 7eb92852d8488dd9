#pragma once

#include "harness/compare/compare.h"
#include "harness/expect/evidence.h"

namespace ckptcheck::expect {

using Losses = std::vector<LoggedLoss>;

// The first step whose losses differ, among those that both logged. A step may be logged more than once.
std::optional<std::pair<std::int64_t, Differences>> first_gap(const Losses& actual, const Losses& expected,
                                                              const Tolerance& tolerance);

// `continues`, judged by the metrics files and the final checkpoints of a trainer that writes no trace.
void continues_untraced(const Evidence& evidence, const Chain& chain, const Control& control,
                        const Tolerance& tolerance, Verdict& verdict);

}  // namespace ckptcheck::expect
