#pragma once

#include "harness/formats/checkpoint.h"
#include "harness/formats/zip.h"

namespace ckptcheck {

bool is_torch_zip(const ZipArchive& archive);
Checkpoint read_torch_zip(const Region& file, ZipArchive archive);

bool looks_like_legacy_torch(std::string_view first_bytes);
Checkpoint read_legacy_torch(const Region& file);

// Several pickles in one file are a list.
Checkpoint read_pickles(const Region& file);

}  // namespace ckptcheck
