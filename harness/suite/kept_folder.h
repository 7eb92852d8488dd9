#pragma once

#include "harness/isolate/sandbox.h"
#include "harness/launch/trainer_file.h"

namespace ckptcheck {

// A layer may hold a login that the trainer stored, or a copy of a real file to which it added a line. So a
// kept run gets only the names of its files.
void list_layer(const isolate::Layer& layer, const fs::path& run);

// Masks the secrets in the commands, logs and traces of each run under a suite's working folder. Call it only
// when every verdict is in, since the cases share controls. It follows no link, and leaves checkpoints and
// recordings as they are. Of a layer it keeps only the names. A file that cannot be masked is removed; the
// result names those that remain.
Words mask_kept_folders(const fs::path& working_folder, const TrainerFile& trainer);

}  // namespace ckptcheck
