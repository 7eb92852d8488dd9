#pragma once

#include "harness/tree/tensor.h"

namespace ckptcheck {

// A box of a larger tensor, and the index at which it starts there.
struct Chunk {
  Shape start;
  Tensor tensor;
};

// The tensor that the chunks make up, read on demand. Throws an Error unless they have its type and rank and
// cover each of its elements exactly once.
Tensor assembled(DType dtype, Shape shape, std::vector<Chunk> chunks);

}  // namespace ckptcheck
