#pragma once

#include "harness/formats/file.h"
#include "harness/tree/value.h"

namespace ckptcheck {

// Every value knows its line, and tables keep the file's order.
Value read_toml(const fs::path& path);

}  // namespace ckptcheck
