#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

Checkpoint read_gguf(const Region& file);

}  // namespace ckptcheck
