#pragma once

#include "harness/audit/row.h"

// What a checkpoint lacks that the others of its series have. `series` has the oldest first.
namespace ckptcheck::audit {

// What Accelerate or Lightning would miss, even in a checkpoint that has no sibling.
Findings missing_for_framework(const Row& row);

// From the lists of files alone.
Findings missing_files(const Rows& series, std::size_t index);

// From the keys of the nearest earlier checkpoint that was opened, or of the later ones if there is none.
Findings missing_state(const Rows& series, std::size_t index);

}  // namespace ckptcheck::audit
