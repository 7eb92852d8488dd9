#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>

namespace ckptcheck {

// The T at an index of an array that may have any alignment.
template <typename T>
T load(const std::byte* bytes, std::size_t index = 0) {
  T value;
  std::memcpy(&value, bytes + index * sizeof value, sizeof value);
  return value;
}

// A type whose elements are stored a block at a time: the sub-byte floats and GGML's quantised types.
struct PackedType {
  std::string_view name;
  std::size_t elements;
  std::size_t bytes;
  void (*decode)(const std::byte* block, double* numbers);  // null if we do not know the values
};

std::span<const PackedType> packed_types();

}  // namespace ckptcheck
