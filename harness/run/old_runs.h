#pragma once

#include "harness/run/run_result.h"

// Runs that no trainer makes, since a case has what they left in [files]: a checkpoint, or a pin.
namespace ckptcheck {

// Throws a PlacedError if the step of a checkpoint is not known.
RunPlan plan_stored_run(const RunSpec& spec, const TrainerFile& trainer);

// Fills the run's folder as if it had just ended, unless that is a kept folder which has it already.
RunResult open_stored_run(const RunRequest& request, const TrainerFile& trainer, TrainerTraits& traits);

}  // namespace ckptcheck
