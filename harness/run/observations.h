#pragma once

#include "harness/run/logs.h"

// Reading what a finished run left into its record.
namespace ckptcheck {

// A trace that the trainer wrote itself comes before the probe's, which are otherwise moved into its place.
void collect_traces(RunResult& run);
// For a run whose traces have been collected.
void read_kept_traces(RunResult& run);

void collect_losses(RunResult& run, const TrainerFile& trainer, const LogWatch& logs);

// Its log counts in another unit, or it has ignored its stop. Only a run to the total can tell which.
bool logs_past_an_early_stop(const RunResult& run);
void count_in_steps(RunResult& run, const TrainerTraits& traits);

// Lists its files, and counts its steps from 1 even if the trainer counts from 0.
void complete_record(RunResult& run, const TrainerFile& trainer, TrainerTraits& traits);

}  // namespace ckptcheck
