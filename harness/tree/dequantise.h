#pragma once

#include "harness/tree/tensor.h"

// The steps from a quantised tensor's codes to its values. Each result is computed as it is read. Each
// function throws an Error if its operands do not fit each other, or are packed or complex.
namespace ckptcheck {

// The four-bit codes in U8 elements, the high one of each byte first. The last byte may have one to spare.
Tensor nibbles_of(const Tensor& bytes, const Shape& shape);

// Each U8 code replaced by its entry in a table, which has one for each of the `count` possible codes.
Tensor looked_up(const Tensor& codes, const Tensor& table, std::size_t count);

// A tensor of `shape`, in which each box of the size `block` repeats one of the factors.
Tensor spread_over_boxes(const Tensor& factors, const Shape& shape, const Shape& block);

// The same for runs of `length` elements in row-major order. The last run may be short.
Tensor spread_over_runs(const Tensor& factors, const Shape& shape, std::int64_t length);

Tensor constant(double number, const Shape& shape);

// Element by element, and rounded to `to`.
Tensor plus(const Tensor& a, const Tensor& b, DType to);
Tensor minus(const Tensor& a, const Tensor& b, DType to);
Tensor times(const Tensor& a, const Tensor& b, DType to);
Tensor divided(const Tensor& a, const Tensor& b, DType to);

}  // namespace ckptcheck
