#pragma once

#include "harness/formats/rewrite.h"

namespace ckptcheck::pickle {

// For bytes that begin with one or more binary pickles. Whatever follows those stays as it is.
std::string with_strings_edited(std::string_view bytes, const StringEdit& edit);

}  // namespace ckptcheck::pickle
