#pragma once

#include "harness/formats/file.h"
#include "harness/tree/node.h"

namespace ckptcheck {

// Every value knows its line, and tables keep the file's order.
Value read_toml(const fs::path& path);
Value parse_toml(std::string_view text, const fs::path& path);  // which errors name

// Case, trainer and rules files may state their `version`; without one it is 1.
void check_file_version(const Node& root);

}  // namespace ckptcheck
