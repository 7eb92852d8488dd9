#pragma once

#include <string_view>

#include "harness/tree/text.h"

namespace ckptcheck {

// Python's fnmatchcase: `*` crosses dots and slashes, `[!x]` negates, and a backslash is itself.
bool glob_matches(std::string_view glob, std::string_view text);

bool any_glob_matches(const Words& globs, std::string_view text);

// The glob that matches this text alone.
std::string glob_for(std::string_view text);

}  // namespace ckptcheck
