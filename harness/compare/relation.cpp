#include "harness/compare/relation.h"

#include <algorithm>
#include <cctype>

#include "harness/compare/compare.h"
#include "harness/tree/layout.h"
#include "harness/tree/recode.h"

namespace ckptcheck {
namespace {

Explanation rounded_to(DType dtype) {
  std::string name(name_of(dtype));
  std::transform(name.begin(), name.end(), name.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  return {"rounded", "equal after rounding to " + name};
}

bool casts_to(const Tensor& from, const Tensor& to) {
  return can_cast(from.dtype, to.dtype) && same_bits(cast(from, to.dtype), to);
}

std::optional<Explanation> by_cast(const Tensor& actual, const Tensor& expected) {
  const bool widens = casts_exactly(expected.dtype, actual.dtype) || is_packed(expected.dtype);
  if (casts_to(expected, actual)) {
    return widens ? Explanation{"widened", fmt::format("the same values, cast to {}", name_of(actual.dtype))}
                  : rounded_to(actual.dtype);
  }
  return casts_to(actual, expected) ? std::optional(rounded_to(expected.dtype)) : std::nullopt;
}

// One side went through a narrower type, and came back.
std::optional<Explanation> by_round_trip(const Tensor& actual, const Tensor& expected) {
  if (!is_floating(actual.dtype) || is_packed(actual.dtype)) return std::nullopt;
  for (const DType narrow : {DType::kBF16, DType::kF16, DType::kF32}) {
    if (narrow == actual.dtype || size_of(narrow) > size_of(actual.dtype) || !can_cast(actual.dtype, narrow))
      continue;
    if (casts_to(cast(expected, narrow), actual) || casts_to(cast(actual, narrow), expected))
      return rounded_to(narrow);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> relation_of(const Tensor& actual, const Tensor& expected) {
  if (actual.opaque || expected.opaque || actual.elements() != expected.elements() || actual.elements() == 0)
    return std::nullopt;
  const bool same_type = actual.dtype == expected.dtype;
  if (actual.shape == expected.shape) {
    if (same_type && actual.elements() > 1 && same_bits(actual, Tensor::zeros(actual.dtype, actual.shape)))
      return Explanation{"zeroed", "all zeros, as if it had been reset"};
    if (auto found = same_type ? by_round_trip(actual, expected) : by_cast(actual, expected)) return found;
  }
  if (const std::size_t rank = expected.shape.size(); rank >= 2 && !is_packed(expected.dtype)) {
    for (const std::size_t first : {rank - 2, std::size_t{0}}) {
      const Tensor turned = transposed(expected, first, first + 1);
      if (same_bits(turned, actual)) return Explanation{"transposed", "transposed"};
      if (const auto found = same_type ? std::nullopt : by_cast(actual, turned))
        return Explanation{"transposed", "transposed, and " + found->text};
      if (rank == 2) break;
    }
  }
  if (same_bits(reshaped(expected, actual.shape), actual))
    return Explanation{"reshaped", "the same values in another shape"};
  return std::nullopt;
}

}  // namespace ckptcheck
