#pragma once

#include "reference_impl/train/seams.h"
#include "reference_impl/train/training.h"

namespace ckptcheck::reference {

// The run as a checkpoint, with the keys that its tasks report. Its tensors read the live buffers.
Checkpoint snapshot(const Training& training);

// Saves the bare models, so that no wrapper shows in a key.
void save(Training& training, const fs::path& folder, const Seams& seams);

}  // namespace ckptcheck::reference
