#pragma once

#include "harness/run/run_result.h"

namespace ckptcheck {

// A run that the harness ended may have gone on for some steps after the one that it saved, and the run that
// resumed it shows which that was. This drops the later steps from the traces, and returns the step if it can
// be told. Where a trainer keeps several checkpoints, starting from an older one is a fault, and moves
// nothing.
std::optional<std::int64_t> trim_to_actual_cut(RunResult& ended, const RunResult& resumed,
                                               bool saves_to_one_path);

// Drops the steps after `step` from the traces of a run that is resumed from that earlier checkpoint.
void trim_to_step(RunResult& run, std::int64_t step);

}  // namespace ckptcheck
