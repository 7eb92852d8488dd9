#include "harness/formats/array_type.h"

#include "harness/formats/pickle/numpy.h"
#include "harness/tree/packed.h"
#include "harness/tree/recode.h"

namespace ckptcheck {

ArrayType ArrayType::named(std::string_view name) {
  using enum DType;
  static const std::map<std::string_view, DType> kNames{
      {"bool", kBool},
      {"uint8", kU8},
      {"int8", kI8},
      {"uint16", kU16},
      {"int16", kI16},
      {"uint32", kU32},
      {"int32", kI32},
      {"uint64", kU64},
      {"int64", kI64},
      {"float8_e4m3fn", kF8E4M3},
      {"float8_e4m3fnuz", kF8E4M3Fnuz},
      {"float8_e5m2", kF8E5M2},
      {"float8_e5m2fnuz", kF8E5M2Fnuz},
      {"float8_e8m0fnu", kF8E8M0},
      {"float16", kF16},
      {"bfloat16", kBF16},
      {"float32", kF32},
      {"float64", kF64},
      {"complex64", kC64},
      {"complex128", kC128},
  };
  if (const auto found = kNames.find(name); found != kNames.end()) return {found->second};
  if (const auto dtype = pickle::numpy_dtype(name)) return {*dtype, name.starts_with('>')};
  return {.foreign = name.empty() ? "unnamed" : std::string(name)};
}

ByteReader ArrayType::little_endian(ByteReader stored) const {
  if (is_big_endian && size_of(dtype) > 1) return byte_swapped(std::move(stored), dtype);
  return stored;
}

void add_array(Tree& tree, const std::string& key, const ArrayType& type, Tensor array) {
  add_distinct(tree, key, std::move(array));
  if (!type.foreign.empty()) add_distinct(tree, join_key(key, "__dtype__"), Value(type.foreign));
}

Leaf as_scalar(Tensor tensor) {
  if (!tensor.shape.empty() || parts_of(tensor.dtype) > 1) return tensor;
  const std::vector<std::byte> bytes = tensor.bytes();
  if (tensor.dtype == DType::kI64) return Value(load<std::int64_t>(bytes.data()));
  if (tensor.dtype == DType::kU64) return Value::of_unsigned(load<std::uint64_t>(bytes.data()));
  const double number = decode(tensor.dtype, bytes.data());
  if (tensor.dtype == DType::kBool) return Value(number != 0);
  return is_floating(tensor.dtype) ? Value(number) : Value(static_cast<std::int64_t>(number));
}

}  // namespace ckptcheck
