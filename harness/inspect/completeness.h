#pragma once

#include "harness/formats/checkpoint.h"
#include "harness/tree/finding.h"

namespace ckptcheck {

// What a loader would look for in vain: any tensor at all, the weights of each model folder, the index of
// shards, the end of a Trainer's save. Reads no tensor.
Findings find_missing_parts(const Checkpoint& checkpoint);

}  // namespace ckptcheck
