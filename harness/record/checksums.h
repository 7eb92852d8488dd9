#pragma once

#include <functional>
#include <optional>

#include "harness/formats/file.h"

namespace ckptcheck {

// Gives the file, relative to its folder, whose size or whose MD5, SHA-1 or SHA-256 a word is.
using FileWithChecksum = std::function<std::optional<std::string>(const std::string& word)>;

// A file is hashed only once a word looks like such a checksum.
FileWithChecksum checksums_of(const fs::path& folder, std::vector<fs::path> files);

}  // namespace ckptcheck
