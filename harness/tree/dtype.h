#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "harness/tree/text.h"

namespace ckptcheck {

enum class DType {
  kBool,
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kU64,
  kI64,
  kF8E4M3,
  kF8E4M3Fnuz,
  kF8E5M2,
  kF8E5M2Fnuz,
  kF8E8M0,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
};

// Names are spelt as in safetensors.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
Words dtype_names();

std::size_t size_of(DType dtype);
bool is_floating(DType dtype);  // true for complex numbers too

// How many numbers an element has: two if it is complex, else one.
std::size_t parts_of(DType dtype);
// Reads one such number from little-endian bytes, at any alignment.
double decode(DType dtype, const std::byte* bytes);

// Whether every value of `from` survives a cast to `to` and back.
bool casts_exactly(DType from, DType to);

}  // namespace ckptcheck
