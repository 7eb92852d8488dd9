#pragma once

#include "harness/launch/trainer_file.h"

// Where a trainer file says that its script writes: in {out}, or in place.
namespace ckptcheck {

// Sets `checkpoint`, `metrics`, `in_place` and `hide`. The trainer's `cwd` and isolation must have been read.
void read_output_paths(const Node& root, TrainerFile& trainer);

// A relative path starts in the trainer's folder, and `~` is the home folder. Links are resolved.
fs::path real_path_of(const Node& node, const TrainerFile& trainer);

}  // namespace ckptcheck
