#include "harness/tree/recode.h"

#include <algorithm>
#include <array>

namespace ckptcheck {
namespace {

// Reads elements of a width, and lets `change` rewrite each in place.
template <typename Change>
ByteReader rewritten(ByteReader source, std::size_t width, Change change) {
  return [source = std::move(source), width, change](std::uint64_t offset, std::span<std::byte> into) {
    read_in_units(width, offset, into, [&](std::uint64_t first, std::span<std::byte> whole) {
      source(first * width, whole);
      for (std::size_t at = 0; at < whole.size(); at += width) change(whole.subspan(at, width));
    });
  };
}

void negate(std::span<std::byte> number, bool floating) {
  if (floating) {
    number.back() ^= std::byte{0x80};
    return;
  }
  unsigned carry = 1;
  for (std::byte& digit : number) {
    carry += std::to_integer<unsigned>(~digit);
    digit = static_cast<std::byte>(carry);
    carry >>= 8U;
  }
}

}  // namespace

bool can_cast(DType from, DType to) {
  return is_decodable(from) && !is_packed(to) && parts_of(from) == parts_of(to);
}

Tensor cast(const Tensor& tensor, DType to) {
  if (tensor.dtype == to) return tensor;
  // A double cannot carry these.
  if (!is_floating(tensor.dtype) && !is_floating(to) && size_of(to) == 8 && size_of(tensor.dtype) == 8)
    return {to, tensor.shape, tensor.read};
  const std::size_t block = block_of(tensor.dtype);
  return {to, tensor.shape, [tensor, to, block](std::uint64_t offset, std::span<std::byte> into) {
            read_in_units(
                block * size_of(to), offset, into, [&](std::uint64_t first, std::span<std::byte> whole) {
                  const std::size_t count = whole.size() / size_of(to);
                  std::vector<std::byte> buffer;
                  const auto source = tensor.read_elements(first * block, count, buffer);
                  std::array<double, 2 * kLargestBlock> numbers{};
                  for (std::size_t at = 0; at < count; at += kLargestBlock) {
                    const std::size_t some = std::min(kLargestBlock, count - at);
                    decode_all(tensor.dtype, source.subspan(tensor.bytes_in(at), tensor.bytes_in(some)),
                               numbers.data());
                    encode_all(to, std::span(numbers).first(some * parts_of(to)), &whole[at * size_of(to)]);
                  }
                });
          }};
}

ByteReader byte_swapped(ByteReader source, DType dtype) {
  return rewritten(std::move(source), size_of(part_type(dtype)),
                   [](std::span<std::byte> number) { std::reverse(number.begin(), number.end()); });
}

Tensor negated(const Tensor& tensor, bool real, bool imaginary) {
  const std::size_t width = size_of(part_type(tensor.dtype));
  const auto change = [=, floating = is_floating(tensor.dtype)](std::span<std::byte> element) {
    if (real) negate(element.first(width), floating);
    if (imaginary && element.size() > width) negate(element.last(width), floating);
  };
  Tensor result{tensor.dtype, tensor.shape};
  result.read = rewritten(tensor.read, size_of(tensor.dtype), change);
  return result;
}

}  // namespace ckptcheck
