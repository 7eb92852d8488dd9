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

// Fills a buffer with the bytes that start at an offset, or throws an Error. A file's readers may be called
// from several threads at once.
using ByteReader = std::function<void(std::uint64_t offset, std::span<std::byte> into)>;
using ByteSink = std::function<void(std::span<const std::byte>)>;

// Streams move in pieces of this size, so memory does not grow with a tensor.
inline constexpr std::size_t kChunkBytes = std::size_t{1} << 20U;

inline constexpr std::size_t kHighestRank = 64;

// Where a format that records sharing keeps a tensor.
struct Storage {
  std::uint64_t id = 0;  // unique in this process; 0 if the format does not say
  Shape view;            // the tensor's offset in it, and its strides

  static std::uint64_t new_id();
  auto operator<=>(const Storage&) const = default;
};

// A description of row-major, little-endian elements, whose bytes stay where they are until they are read.
struct Tensor {
  DType dtype = DType::kU8;
  Shape shape;
  ByteReader read;
  bool opaque = false;     // the bytes of a file that we cannot parse; it may hold keys that we do not see
  bool has_values = true;  // false if it was saved from PyTorch's meta device; then `read` throws
  Storage storage;

  static Tensor from_bytes(DType dtype, Shape shape, std::span<const std::byte> bytes);
  static Tensor zeros(DType dtype, Shape shape);
  static Tensor from_floats(Shape shape, std::span<const float> values);
  static Tensor from_integers(Shape shape, std::span<const std::int64_t> values);

  std::uint64_t elements() const;
  std::uint64_t bytes_in(std::uint64_t count) const { return count / block_of(dtype) * size_of(dtype); }
  std::uint64_t byte_size() const { return bytes_in(elements()); }

  // Reads whole blocks into the start of `buffer`, which grows if it must.
  std::span<const std::byte> read_elements(std::uint64_t first, std::uint64_t count,
                                           std::vector<std::byte>& buffer) const;
  void stream(const ByteSink& sink) const;
  std::vector<std::byte> bytes() const;
  std::vector<double> numbers() const;  // throws an Error unless the type is decodable
  Tensor in_memory() const;

  // Whether both are the very same elements, as tied weights are.
  bool is_tied_to(const Tensor& other) const;

  std::string show() const;  // "F32[3, 4]"
};

// Empty if a dimension is negative, the rank or the size is too large, or a packed type's last block is not
// full.
std::optional<std::uint64_t> checked_byte_size(DType dtype, const Shape& shape);

std::string show_shape(const Shape& shape);

ByteReader starting_at(ByteReader source, std::uint64_t start);

// Serves any range of bytes with a function that reads only whole units, from the unit numbered `first` on.
void read_in_units(std::size_t width, std::uint64_t offset, std::span<std::byte> into,
                   const std::function<void(std::uint64_t first, std::span<std::byte> whole)>& read);

}  // namespace ckptcheck
