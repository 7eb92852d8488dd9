#pragma once

#include "harness/formats/file.h"
#include "harness/tree/error.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// The file is in a format that we recognise but do not read. Its bytes may differ while its values are equal.
class UnreadFormat : public Error {
 public:
  using Error::Error;
};

// Opens a file, or a folder whose keys start with each file's name. A file in no known format is one leaf
// of opaque bytes.
Tree open_tree(const fs::path& path);

}  // namespace ckptcheck
