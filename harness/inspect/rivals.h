#pragma once

#include "harness/formats/checkpoint.h"
#include "harness/tree/finding.h"
#include "harness/tree/parallel.h"

namespace ckptcheck {

// Finds the folders in which a loader would take older weights, and pass over those that were saved last.
Findings find_stale_weights(const Checkpoint& checkpoint, const Meter& meter);

}  // namespace ckptcheck
