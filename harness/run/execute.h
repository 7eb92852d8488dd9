#pragma once

#include "harness/run/workspace.h"

namespace ckptcheck {

// Starts the trainer, and leaves in the run's folder all that `load_run` needs.
RunResult execute(const RunRequest& request, const Setup& setup, Workspace& workspace, TrainerTraits& traits);

}  // namespace ckptcheck
