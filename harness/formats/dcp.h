#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

inline constexpr std::string_view kDcpMetadata = ".metadata";

// A torch.distributed.checkpoint folder, each tensor whole. `files` lists those that it used. A chunk's own
// header is read when its elements are.
Checkpoint read_dcp(const fs::path& folder);

}  // namespace ckptcheck
