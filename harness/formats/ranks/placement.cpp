#include "harness/formats/ranks/placement.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>

namespace ckptcheck {
namespace {

constexpr std::int64_t kLargestSplitFactor = 4096;

// Of one dimension: the indices that a rank holds, in its own order.
using Ranges = std::vector<std::pair<std::int64_t, std::int64_t>>;

std::int64_t length_of(const Ranges& ranges) {
  std::int64_t length = 0;
  for (const auto& [begin, end] : ranges) length += end - begin;
  return length;
}

// As torch.chunk cuts: every chunk is rounded up, so the last ones may be short or empty.
void add_chunk(Ranges& into, const Ranges& ranges, std::int64_t count, std::int64_t index) {
  const std::int64_t length = length_of(ranges);
  const std::int64_t size = length / count + (length % count != 0 ? 1 : 0);
  if (size == 0 || index > (length - 1) / size) return;
  std::int64_t skip = size * index;
  std::int64_t left = size;
  for (auto [begin, end] : ranges) {
    const std::int64_t skipped = std::min(skip, end - begin);
    skip -= skipped;
    begin += skipped;
    const std::int64_t taken = std::min(left, end - begin);
    left -= taken;
    if (taken == 0) continue;
    if (into.empty() || into.back().second != begin) into.emplace_back(begin, begin);
    into.back().second += taken;
  }
}

}  // namespace

std::string ShardPlace::text() const {
  Words ranges;
  for (std::size_t dim = 0; dim < start.size(); ++dim)
    ranges.push_back(fmt::format("{}:{}", start[dim], start[dim] + size[dim]));
  return fmt::format("[{}] of {}", join(ranges), show_shape(whole));
}

std::optional<ShardPlace> ShardPlace::parse(std::string_view text) {
  static const RE2 kNumber(R"((\d{1,18}))");
  re2::StringPiece rest(text.data(), text.size());
  Shape numbers;
  for (std::int64_t number = 0; RE2::FindAndConsume(&rest, kNumber, &number);) numbers.push_back(number);
  const std::size_t rank = numbers.size() / 3;
  ShardPlace place;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    place.start.push_back(numbers[2 * dim]);
    place.size.push_back(numbers[2 * dim + 1] - numbers[2 * dim]);
    place.whole.push_back(numbers[2 * rank + dim]);
  }
  return place.text() == text ? std::optional(place) : std::nullopt;
}

std::optional<ShardPlace> place_after(const Shape& whole, const std::vector<MeshCut>& cuts) {
  if (!checked_byte_size(DType::kU8, whole)) return std::nullopt;
  std::vector<Ranges> held;
  for (const std::int64_t size : whole) held.push_back({{0, size}});
  for (const MeshCut& cut : cuts) {
    if (cut.dim < 0 || cut.dim >= std::ssize(whole) || cut.position < 0 || cut.position >= cut.ranks ||
        cut.split_factor < 1 || cut.split_factor > kLargestSplitFactor)
      return std::nullopt;
    Ranges kept;
    for (std::int64_t index = 0; index < cut.split_factor; ++index) {
      Ranges piece;
      add_chunk(piece, held[cut.dim], cut.split_factor, index);
      add_chunk(kept, piece, cut.ranks, cut.position);
    }
    if (std::ssize(kept) > kLargestSplitFactor) return std::nullopt;
    held[cut.dim] = std::move(kept);
  }
  ShardPlace place{.whole = whole};
  for (const Ranges& ranges : held) {
    if (ranges.size() > 1) return std::nullopt;
    place.start.push_back(ranges.empty() ? 0 : ranges[0].first);
    place.size.push_back(length_of(ranges));
  }
  return place;
}

}  // namespace ckptcheck
