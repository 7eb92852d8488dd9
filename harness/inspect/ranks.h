#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

// Throws an Error that names the missing files if a folder's ranks have a gap or fall short of their stated
// number, or if a file such as `latest` names a checkpoint that is not there.
void require_all_ranks(const Checkpoint& checkpoint);

}  // namespace ckptcheck
