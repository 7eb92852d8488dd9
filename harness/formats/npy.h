#pragma once

#include "harness/formats/checkpoint.h"
#include "harness/formats/zip.h"

namespace ckptcheck {

Checkpoint read_npy(const Region& file);

bool is_npz(const ZipArchive& archive);
Checkpoint read_npz(ZipArchive archive);

}  // namespace ckptcheck
