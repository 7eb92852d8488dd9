#pragma once

#include "harness/run/run_result.h"

namespace ckptcheck {

// Reads the traces and the metrics that a finished run left. A trace that the trainer wrote itself comes
// before the probe's.
void read_observations(RunResult& run, const RunResult* parent, const TrainerFile& trainer,
                       TrainerTraits& traits);

}  // namespace ckptcheck
