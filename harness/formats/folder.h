#pragma once

#include <set>

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

// Sharded and distributed sets keep their own keys. Every other file's keys start with its relative name.
// The files in `except`, which are relative to the folder, are taken to be absent.
Checkpoint open_folder(const fs::path& folder, const std::set<std::string>& except = {});

}  // namespace ckptcheck
