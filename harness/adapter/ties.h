#pragma once

#include "harness/tree/tree.h"

// Which keys are one tensor in the loaded base. A safetensors file stores only one of them, and does not name
// the others.
namespace ckptcheck::peft {

// Whether the key is that of a language model's output layer.
bool is_output_head(std::string_view key);

// Groups of keys, out of the base's and `others`, in the order in which PEFT merges into them. The base has a
// tensor for at least one key of each group.
std::vector<Words> ties_of(const Tree& base, const Words& others, bool ties_the_head);

}  // namespace ckptcheck::peft
