#pragma once

#include "harness/classify/classify.h"

namespace ckptcheck {

Value json_of(const Classification& classification);

// Unless `all`, each category lists only its first few keys.
// As `ckptcheck run` would report it, for the files of --report.
Value as_one_case(const Classification& classification, const std::string& title);
std::string text_of(const Classification& classification, bool all, bool colour);

}  // namespace ckptcheck
