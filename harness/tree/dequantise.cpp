#include "harness/tree/dequantise.h"

#include <algorithm>
#include <cstring>

#include "harness/tree/error.h"
#include "harness/tree/layout.h"

namespace ckptcheck {
namespace {

void require(bool fits, const Tensor& operand) {
  if (!fits || is_packed(operand.dtype) || parts_of(operand.dtype) > 1 || !operand.has_values)
    throw Error("{} does not fit the other parts of its quantised tensor", operand.show());
}

// `fill` gets the number of the first element, and the room for some whole ones.
template <typename Fill>
Tensor computed(DType dtype, const Shape& shape, Fill fill) {
  if (is_packed(dtype) || parts_of(dtype) > 1 || !checked_byte_size(dtype, shape))
    throw Error("a quantised tensor cannot stand for {}", Tensor{dtype, shape}.show());
  return {dtype, shape, [dtype, fill = std::move(fill)](std::uint64_t offset, std::span<std::byte> into) {
            read_in_units(size_of(dtype), offset, into, std::cref(fill));
          }};
}

template <typename Operation>
Tensor combined(const Tensor& a, const Tensor& b, DType to, Operation operation) {
  require(true, a);
  require(a.shape == b.shape, b);
  return computed(to, a.shape, [a, b, to, operation](std::uint64_t first, std::span<std::byte> into) {
    constexpr std::size_t kStep = 16384;
    const std::size_t count = into.size() / size_of(to);
    std::vector<double> left(std::min(count, kStep)), right(left.size());
    std::vector<std::byte> buffer;
    for (std::size_t at = 0; at < count; at += kStep) {
      const std::size_t some = std::min(kStep, count - at);
      decode_all(a.dtype, a.read_elements(first + at, some, buffer), left.data());
      decode_all(b.dtype, b.read_elements(first + at, some, buffer), right.data());
      for (std::size_t i = 0; i < some; ++i) left[i] = operation(left[i], right[i]);
      encode_all(to, std::span(left).first(some), &into[at * size_of(to)]);
    }
  });
}

}  // namespace

Tensor nibbles_of(const Tensor& bytes, const Shape& shape) {
  Tensor codes = computed(DType::kU8, shape, [bytes](std::uint64_t first, std::span<std::byte> into) {
    std::vector<std::byte> buffer;
    const auto pairs = bytes.read_elements(first / 2, (first % 2 + into.size() + 1) / 2, buffer);
    for (std::size_t i = 0, at = first % 2; i < into.size(); ++i, ++at)
      into[i] = at % 2 == 0 ? pairs[at / 2] >> 4U : pairs[at / 2] & std::byte{15};
  });
  require(bytes.dtype == DType::kU8 && bytes.elements() == (codes.elements() + 1) / 2, bytes);
  return codes;
}

Tensor looked_up(const Tensor& codes, const Tensor& table, std::size_t count) {
  require(codes.dtype == DType::kU8, codes);
  require(table.elements() == count, table);
  return computed(table.dtype, codes.shape, [codes, table](std::uint64_t first, std::span<std::byte> into) {
    const std::size_t width = size_of(table.dtype);
    const std::vector<std::byte> entries = table.bytes();
    std::vector<std::byte> buffer;
    std::byte* to = into.data();
    for (const std::byte code : codes.read_elements(first, into.size() / width, buffer))
      to = std::copy_n(&entries.at(std::to_integer<std::size_t>(code) * width), width, to);
  });
}

Tensor spread_over_boxes(const Tensor& factors, const Shape& shape, const Shape& block) {
  require(block.size() == shape.size() && checked_byte_size(factors.dtype, shape), factors);
  Shape counts, doubled, strides;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    require(block[dim] > 0 && shape[dim] % block[dim] == 0, factors);
    counts.push_back(shape[dim] / block[dim]);
  }
  require(Tensor{factors.dtype, counts}.elements() == factors.elements(), factors);
  const Shape steps = row_major_strides(counts);
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    doubled.insert(doubled.end(), {counts[dim], block[dim]});
    strides.insert(strides.end(), {steps[dim], 0});
  }
  return reshaped(strided(factors.read, factors.dtype, doubled, strides, 0), shape);
}

Tensor spread_over_runs(const Tensor& factors, const Shape& shape, std::int64_t length) {
  require(length > 0 && checked_byte_size(factors.dtype, shape), factors);
  const auto runs = static_cast<std::int64_t>(factors.elements());
  const auto run = static_cast<std::uint64_t>(length);
  require((Tensor{factors.dtype, shape}.elements() + run - 1) / run == factors.elements() &&
              checked_byte_size(factors.dtype, {runs, length}),
          factors);
  return reshaped(strided(factors.read, factors.dtype, {runs, length}, {1, 0}, 0), shape);
}

Tensor constant(double number, const Shape& shape) {
  return computed(DType::kF64, shape, [number](std::uint64_t, std::span<std::byte> into) {
    for (std::size_t at = 0; at < into.size(); at += sizeof number)
      std::memcpy(&into[at], &number, sizeof number);
  });
}

Tensor plus(const Tensor& a, const Tensor& b, DType to) { return combined(a, b, to, std::plus()); }
Tensor minus(const Tensor& a, const Tensor& b, DType to) { return combined(a, b, to, std::minus()); }
Tensor times(const Tensor& a, const Tensor& b, DType to) { return combined(a, b, to, std::multiplies()); }
Tensor divided(const Tensor& a, const Tensor& b, DType to) { return combined(a, b, to, std::divides()); }

}  // namespace ckptcheck
