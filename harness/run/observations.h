#pragma once

#include "harness/run/run_result.h"

// Reading what a finished run left into its record.
namespace ckptcheck {

// A trace that the trainer wrote itself comes before the probe's, which are otherwise moved into its place.
void collect_traces(RunResult& run);
// For a run whose traces have been collected.
void read_kept_traces(RunResult& run);

void read_logs_and_files(RunResult& run, const TrainerFile& trainer, TrainerTraits& traits);

}  // namespace ckptcheck
