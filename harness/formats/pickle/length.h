#pragma once

#include "harness/formats/region.h"

namespace ckptcheck::pickle {

// Passes over a pickle that starts at the cursor, building nothing, and throws an Error if it has more
// instructions than our limit.
void require_bounded_length(Cursor in);

}  // namespace ckptcheck::pickle
