#pragma once

#include "harness/classify/classify.h"

namespace ckptcheck {

Value json_of(const Classification& classification);

// Unless `all`, each category lists only its first few keys.
std::string text_of(const Classification& classification, bool all, bool colour);

}  // namespace ckptcheck
