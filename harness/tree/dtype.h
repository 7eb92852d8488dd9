#pragma once

#include <cstddef>
#include <optional>
#include <span>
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
  kC32,
  kC64,
  kC128,
  // The types that pack several elements into a block follow, and are known only by their names.
};

// Names are spelt as in safetensors, or in GGML for its quantised types.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
Words dtype_names();

// Every block size divides this.
inline constexpr std::size_t kLargestBlock = 256;

std::size_t block_of(DType dtype);  // elements in a block: 1 unless the type is packed
std::size_t size_of(DType dtype);   // bytes in a block
inline bool is_packed(DType dtype) { return block_of(dtype) > 1; }
bool is_floating(DType dtype);  // true for complex and packed numbers too
bool is_signed(DType dtype);

// How many numbers an element has: two if it is complex, else one. `part_type` is their type.
std::size_t parts_of(DType dtype);
DType part_type(DType dtype);

// Reads one number of a type that is not packed from little-endian bytes, at any alignment.
double decode(DType dtype, const std::byte* bytes);

// False for the packed types whose blocks we only compare and hash.
bool is_decodable(DType dtype);
// Reads every number in whole blocks of a decodable type.
void decode_all(DType dtype, std::span<const std::byte> bytes, double* numbers);

// Writes numbers as a type that is not packed. Floats round to the nearest, ties to even. Whole numbers are
// cut towards zero and saturate.
void encode_all(DType dtype, std::span<const double> numbers, std::byte* bytes);

// Whether every value of `from` survives a cast to `to` and back.
bool casts_exactly(DType from, DType to);

}  // namespace ckptcheck
