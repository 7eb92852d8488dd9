#pragma once

#include "harness/run/logs.h"

// Ending a script that has no {stop}, just after it has completed a save or its last step.
namespace ckptcheck {

// The watch for one run, which must outlive it. It sets the run's `step_at_save`. `is_traced` tells that one
// of its processes is a tracer.
Watch stop_after_a_save(const StopRule& rule, RunResult& run, const TrainerFile& trainer,
                        const TrainerTraits& traits, const LogWatch& logs, const Locate& locate,
                        bool is_traced);

// The watch for a run that the probe ends, once every rank has written down what it saw.
Watch stop_at_the_total(RunResult& run, const TrainerFile& trainer, const Locate& locate, bool is_traced);

}  // namespace ckptcheck
