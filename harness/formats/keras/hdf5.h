#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

inline constexpr std::string_view kHdf5Magic = "\x89HDF\r\n\x1a\n";

// Datasets lie under their paths, and attributes under PATH/__attrs__/NAME.
Checkpoint read_hdf5(const Region& file);

}  // namespace ckptcheck
