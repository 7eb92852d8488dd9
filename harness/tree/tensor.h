#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/tree/dtype.h"

namespace ckptcheck {

using Shape = std::vector<std::int64_t>;

// Fills a buffer with the bytes that start at an offset, or throws an Error.
using ByteReader = std::function<void(std::uint64_t offset, std::span<std::byte> into)>;
using ByteSink = std::function<void(std::span<const std::byte>)>;

// Streams move in pieces of this size, so memory does not grow with a tensor.
inline constexpr std::size_t kChunkBytes = std::size_t{1} << 20U;

// A description of row-major, little-endian elements, whose bytes stay where they are until they are read.
struct Tensor {
  DType dtype = DType::kU8;
  Shape shape;
  ByteReader read;
  bool opaque = false;  // the bytes of a file that we cannot parse; it may hold keys that we do not see

  static Tensor from_bytes(DType dtype, Shape shape, std::span<const std::byte> bytes);
  static Tensor from_floats(Shape shape, std::span<const float> values);
  static Tensor from_integers(Shape shape, std::span<const std::int64_t> values);

  std::uint64_t elements() const;
  std::uint64_t byte_size() const { return elements() * size_of(dtype); }

  void stream(const ByteSink& sink) const;
  std::vector<std::byte> bytes() const;
  std::vector<double> numbers() const;

  std::string show() const;  // "F32[3, 4]"
};

// Empty if a dimension is negative or the size overflows.
std::optional<std::uint64_t> checked_byte_size(DType dtype, const Shape& shape);

std::string show_shape(const Shape& shape);

}  // namespace ckptcheck
