#pragma once

#include "harness/record/record.h"

namespace ckptcheck {

// Reads a file or a folder that a run left, without the members in `except`, and labels its keys. They start
// with `prefix`.
Contents read_contents(const fs::path& path, const std::string& prefix, const RunFile::Members& except);

// The label of each key. An RNG's state is known by its shape, under any name.
std::map<std::string, Label, std::less<>> labels_of(const Tree& tree);

}  // namespace ckptcheck
