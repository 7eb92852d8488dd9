#pragma once

#include "harness/adapter/merge_check.h"

namespace ckptcheck {

Value json_of(const peft::MergeCheck& check);

// Unless `all`, it lists only the first few tensors that differ.
std::string text_of(const peft::MergeCheck& check, bool all, bool colour);

}  // namespace ckptcheck
