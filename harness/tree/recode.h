#pragma once

#include "harness/tree/tensor.h"

// Tensors whose elements are computed from another's as they are read.
namespace ckptcheck {

// Whether `cast` can: the source is decodable, the result is not packed, and both are complex or neither is.
bool can_cast(DType from, DType to);
Tensor cast(const Tensor& tensor, DType to);

// The elements of a big-endian array. The halves of a complex number are swapped apart.
ByteReader byte_swapped(ByteReader source, DType dtype);

// Changes the sign of each real part, each imaginary part, or both.
Tensor negated(const Tensor& tensor, bool real, bool imaginary);

}  // namespace ckptcheck
