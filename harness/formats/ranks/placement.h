#pragma once

#include "harness/tree/tree.h"

// Where one rank's part of a DTensor or a ShardedTensor lies in the whole.
namespace ckptcheck {

// KEY/__shard__ says which part of a larger tensor KEY is, as in "[4:8, 0:3] of [8, 3]".
inline constexpr std::string_view kShardEntry = "__shard__";
// KEY/__shards__/N are the parts of a rank that holds several.
inline constexpr std::string_view kShardsEntry = "__shards__";

struct ShardPlace {
  Shape start, size, whole;

  std::string text() const;
  static std::optional<ShardPlace> parse(std::string_view text);
};

// How one dimension of a device mesh cuts a tensor, and the rank's position along it.
struct MeshCut {
  std::int64_t ranks = 1, position = 0;
  std::int64_t dim = 0;
  std::int64_t split_factor = 1;  // above 1, the rank has a chunk of each of that many pieces
};

// Applies the cuts in order. Nothing if they are not valid, or leave the rank with more than one box.
std::optional<ShardPlace> place_after(const Shape& whole, const std::vector<MeshCut>& cuts);

}  // namespace ckptcheck
