#pragma once

#include "harness/tree/tensor.h"

// Tensors that show another's elements in a different order. Nothing is read until they are, and then only
// a bounded window at a time. Their types are not packed.
namespace ckptcheck {

Shape row_major_strides(const Shape& shape);

// Element (i, j, ...) is element `offset + i * strides[0] + j * strides[1] + ...` of `source`. The caller has
// checked that all of them lie inside it, and that no stride is negative.
Tensor strided(ByteReader source, DType dtype, const Shape& shape, const Shape& strides,
               std::uint64_t offset);

// Whether neighbours in the tensor lie apart in its source, so that large reads pay.
bool is_scattered(const Tensor& tensor);

// Whether they lie so far apart that each element of a row takes a read of its own.
bool has_scattered_rows(const Tensor& tensor);

Tensor transposed(const Tensor& tensor, std::size_t first, std::size_t second);
Tensor sliced(const Tensor& tensor, std::size_t dim, std::int64_t begin, std::int64_t size);
Tensor reshaped(const Tensor& tensor, Shape shape);  // of as many elements

}  // namespace ckptcheck
