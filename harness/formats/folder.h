#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

// Sharded and distributed sets keep their own keys. Every other file's keys start with its relative name.
Checkpoint open_folder(const fs::path& folder);

}  // namespace ckptcheck
