#include "harness/formats/ranks/merge.h"

#include <algorithm>
#include <set>

#include "harness/formats/quantised.h"
#include "harness/formats/ranks/placement.h"
#include "harness/tree/assemble.h"

namespace ckptcheck {
namespace {

struct Shard {
  std::string file;
  ShardPlace place;
  Tensor tensor;
  Tree attributes;
};

// Removes the shards whose places are known, and adds them to the others of their tensors.
void take_shards(RankTree& rank, std::map<std::string, std::vector<Shard>>& shards) {
  std::vector<std::pair<std::string, ShardPlace>> found;
  for (const auto& [key, leaf] : rank.tree) {
    const auto* text =
        std::holds_alternative<Value>(leaf) ? std::get<Value>(leaf).as<std::string>() : nullptr;
    const std::size_t slash = key.rfind('/');
    if (text == nullptr || key.substr(slash + 1) != kShardEntry) continue;
    const std::string owner = key.substr(0, slash == std::string::npos ? 0 : slash);
    const auto place = ShardPlace::parse(*text);
    if (place && find_tensor(rank.tree, owner) != nullptr) found.emplace_back(owner, *place);
  }
  for (auto& [key, place] : found) {
    const auto leaf = rank.tree.extract(key);
    if (!leaf) continue;
    rank.tree.erase(join_key(key, kShardEntry));
    const std::size_t several = key.rfind(fmt::format("{}/", kShardsEntry));
    shards[several == std::string::npos ? key : key.substr(0, std::max<std::size_t>(several, 1) - 1)]
        .push_back({rank.file, std::move(place), std::get<Tensor>(leaf.mapped()),
                    take_branch(rank.tree, join_key(key, kStoredEntry))});
  }
}

Tensor with_checked_replicas(const std::string& key, const std::vector<const Shard*>& replicas) {
  Tensor tensor = replicas[0]->tensor;
  if (replicas.size() == 1) return tensor;
  std::vector<std::pair<std::string, ByteReader>> readers;
  for (const Shard* each : replicas) {
    if (each->tensor.show() != tensor.show())
      throw Error("{} has {} in its place", each->file, each->tensor.show());
    readers.emplace_back(each->file, each->tensor.read);
  }
  tensor.read = [key, readers](std::uint64_t offset, std::span<std::byte> into) {
    readers[0].second(offset, into);
    std::vector<std::byte> copy(into.size());
    for (const auto& [file, read] : std::span(readers).subspan(1)) {
      read(offset, copy);
      if (!std::ranges::equal(copy, into))
        throw Error("{}: {}: differs from its replica in {}; the ranks had diverged, or a file is corrupt",
                    file, key, readers[0].first);
    }
  };
  return tensor;
}

void add_whole(Tree& tree, const std::string& key, const std::vector<Shard>& shards) {
  std::map<Shape, std::vector<const Shard*>> boxes;
  for (const Shard& shard : shards) {
    if (shard.place.whole != shards[0].place.whole || is_packed(shard.tensor.dtype))
      throw Error("{} has a part of {}", shard.file, Tensor{shard.tensor.dtype, shard.place.whole}.show());
    if (shard.tensor.elements() > 0) boxes[shard.place.start].push_back(&shard);
  }
  std::vector<Chunk> chunks;
  std::vector<StoredChunk> stored;
  for (const auto& [start, replicas] : boxes) {
    chunks.push_back({start, with_checked_replicas(key, replicas)});
    stored.push_back({start, replicas[0]->attributes});
  }
  add_distinct(tree, key, assembled(shards[0].tensor.dtype, shards[0].place.whole, std::move(chunks)));
  for (auto& [name, leaf] : joined_attributes(std::move(stored)))
    add_distinct(tree, join_key(join_key(key, kStoredEntry), name), std::move(leaf));
}

std::optional<Tensor> stacked_rows(const std::vector<const Leaf*>& leaves) {
  std::vector<Chunk> chunks;
  std::int64_t rows = 0;
  for (const Leaf* leaf : leaves) {
    const auto* tensor = std::get_if<Tensor>(leaf);
    if (tensor == nullptr || tensor->shape.empty() || is_packed(tensor->dtype)) return std::nullopt;
    const Tensor& first = chunks.empty() ? *tensor : chunks[0].tensor;
    if (tensor->dtype != first.dtype ||
        !std::ranges::equal(std::span(tensor->shape).subspan(1), std::span(first.shape).subspan(1)))
      return std::nullopt;
    chunks.push_back({Shape(tensor->shape.size(), 0), *tensor});
    chunks.back().start[0] = rows;
    if (__builtin_add_overflow(rows, tensor->shape[0], &rows)) return std::nullopt;
  }
  Tensor whole{chunks[0].tensor.dtype, chunks[0].tensor.shape};
  whole.shape[0] = rows;
  return assembled(whole.dtype, whole.shape, std::move(chunks));
}

}  // namespace

Tree take_branch(Tree& tree, const std::string& key) {
  if (key.empty()) return std::exchange(tree, {});
  Tree branch;
  if (auto leaf = tree.extract(key)) branch.emplace("", std::move(leaf.mapped()));
  const std::string prefix = key + "/";
  for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix);) {
    auto node = tree.extract(at++);
    node.key().erase(0, prefix.size());
    branch.insert(branch.end(), std::move(node));
  }
  return branch;
}

bool same_leaves(const Leaf& a, const Leaf& b) {
  if (a.index() != b.index()) return false;
  if (std::holds_alternative<Value>(a)) return std::get<Value>(a) == std::get<Value>(b);
  const auto& first = std::get<Tensor>(a);
  const auto& second = std::get<Tensor>(b);
  if (first.show() != second.show() || first.has_values != second.has_values) return false;
  std::vector<std::byte> left, right;
  constexpr std::uint64_t kStep = 256 * kLargestBlock;
  for (std::uint64_t at = 0; first.has_values && at < first.elements(); at += kStep) {
    const std::uint64_t count = std::min(kStep, first.elements() - at);
    if (!std::ranges::equal(first.read_elements(at, count, left), second.read_elements(at, count, right)))
      return false;
  }
  return true;
}

Tree joined_attributes(std::vector<StoredChunk> chunks) {
  if (chunks.size() == 1) return std::move(chunks[0].attributes);
  std::ranges::sort(chunks, {}, &StoredChunk::start);
  const bool are_rows = std::ranges::all_of(chunks, [](const StoredChunk& chunk) {
    return !chunk.start.empty() &&
           std::count(chunk.start.begin() + 1, chunk.start.end(), 0) + 1 == std::ssize(chunk.start);
  });
  std::map<std::string, std::vector<const Leaf*>> attributes;
  for (const StoredChunk& chunk : chunks) {
    for (const auto& [name, leaf] : chunk.attributes) attributes[name].push_back(&leaf);
  }
  Tree whole;
  for (const auto& [name, leaves] : attributes) {
    // A table of the codes' values is the same for every box.
    const bool is_common = std::holds_alternative<Value>(*leaves[0]) || name == "qmap" || name == "nf4";
    std::optional<Leaf> one;
    if (leaves.size() == chunks.size() && is_common) {
      if (std::ranges::all_of(
              leaves, [&, first = leaves[0]](const Leaf* each) { return same_leaves(*each, *first); }))
        one = *leaves[0];
    } else if (leaves.size() == chunks.size() && are_rows) {
      one = stacked_rows(leaves);
    }
    if (one) {
      add_distinct(whole, name, std::move(*one));
      continue;
    }
    for (const StoredChunk& chunk : chunks) {
      if (const auto found = chunk.attributes.find(name); found != chunk.attributes.end())
        add_distinct(whole, join_key(name, show_shape(chunk.start)), found->second);
    }
  }
  return whole;
}

Tree merged_ranks(std::vector<RankTree> ranks) {
  std::map<std::string, std::vector<Shard>> shards;
  for (RankTree& rank : ranks) take_shards(rank, shards);
  Tree tree;
  for (auto& [key, parts] : shards) {
    // A tensor with fewer rows than there are ranks may lie whole in the first.
    const Shape whole = parts[0].place.whole;
    for (RankTree& rank : ranks) {
      const Tensor* tensor = find_tensor(rank.tree, key);
      if (tensor == nullptr || tensor->shape != whole) continue;
      parts.push_back({rank.file,
                       {Shape(whole.size(), 0), whole, whole},
                       *tensor,
                       take_branch(rank.tree, join_key(key, kStoredEntry))});
      rank.tree.erase(key);
    }
    try {
      add_whole(tree, key, parts);
    } catch (const Error& error) {
      throw Error("{}: {}: {}; a rank's file is missing, or is of another save", parts[0].file, key,
                  error.what());
    }
  }
  for (RankTree& rank : ranks) {
    for (auto& [key, leaf] : rank.tree) {
      const auto [first, is_new] = tree.try_emplace(key, leaf);
      if (!is_new && !same_leaves(first->second, leaf))
        add_distinct(tree, join_key(fmt::format("__rank_{}__", rank.rank), key), std::move(leaf));
    }
  }
  return tree;
}

void merge_files(Checkpoint& folder, const std::map<std::int64_t, std::string>& files,
                 const std::string& key) {
  std::vector<RankTree> ranks;
  Checkpoint merged;
  for (const auto& [rank, name] : files) {
    ranks.push_back({rank, (folder.folder / name).string(), take_branch(folder.tree, name)});
    merged.python_types.merge(take_branch(folder.python_types, name));
  }
  merged.tree = merged_ranks(std::move(ranks));
  folder.take(std::move(merged), key, "");
}

}  // namespace ckptcheck
