#pragma once

#include "harness/tree/text.h"

namespace ckptcheck {

// Whether a command is one that starts several ranks.
bool uses_launcher(const Words& command);

struct TrainerFile;

// Also if a shell script that its command names does.
bool has_a_launcher(const TrainerFile& trainer);

// Whether Slurm starts the trainer, which is then none of the command's own processes.
bool uses_slurm(const TrainerFile& trainer);

}  // namespace ckptcheck
