#pragma once

#include "harness/audit/row.h"

// What a checkpoint lacks that the others of its series have. `series` has the oldest first.
namespace ckptcheck::audit {

// What Accelerate or Lightning would miss, even in a checkpoint that has no sibling.
Findings missing_for_framework(const Row& row);

// From the lists of files alone.
Findings missing_files(const Rows& series, std::size_t index);

// D_5.pt for G_5.pt, or null.
Row* file_of_same_save(const Rows& series, const Row& row);

// `partner` is the file of another model that trains together with this one, and `earlier` the one before it.
Findings missing_partner(const Row& earlier, const Row* partner);

// From the keys of the nearest earlier checkpoint that was opened, or of the later ones if there is none. Any
// earlier one counts for the optimizer.
Findings missing_state(const Rows& series, std::size_t index);

}  // namespace ckptcheck::audit
