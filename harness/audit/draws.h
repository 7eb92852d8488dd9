#pragma once

#include "harness/audit/history.h"
#include "harness/tree/tensor.h"

namespace ckptcheck::audit {

// From the state of one of PyTorch's generators. Empty for any other, and for a CPU generator that has come
// too far to be followed.
std::optional<Draws> draws_of(const Tensor& state);

}  // namespace ckptcheck::audit
