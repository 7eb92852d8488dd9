#pragma once

#include "harness/discover/trials.h"

namespace ckptcheck {

// Stops a second run after a save, and tries the ways to resume on what it left, or only the `given` words.
// It fills in the way that works, the checkpoint that it reads, and whether the script needs a seed. Throws
// Unproven if none works.
void find_resume(Discovered& discovered, const Observed& observed, Trials& trials,
                 const std::optional<Words>& given);

}  // namespace ckptcheck
