#pragma once

#include "harness/formats/checkpoint.h"

// One tree from the trees that several ranks saved.
namespace ckptcheck {

// Removes and returns what lies at or under a key, without that prefix.
Tree take_branch(Tree& tree, const std::string& key);

bool same_leaves(const Leaf& a, const Leaf& b);  // reads tensors until they differ

struct RankTree {
  std::int64_t rank = 0;
  std::string file;  // starts each error
  Tree tree;
};

// Shards become whole tensors. Of the other leaves, the first rank that has a key gives its leaf, and one
// that has another value there keeps it under __rank_N__/. Throws an Error if shards leave a gap or overlap
// in part. Reading a shard throws one if its replicas differ.
Tree merged_ranks(std::vector<RankTree> ranks);

// A box of a subclass, and its attributes.
struct StoredChunk {
  Shape start;
  Tree attributes;
};

// The attributes of the whole. Those of boxes that are whole rows are joined, as if one rank had saved them.
Tree joined_attributes(std::vector<StoredChunk> chunks);

// Puts the merged trees of some of a folder's files in their place, under `key`.
void merge_files(Checkpoint& folder, const std::map<std::int64_t, std::string>& files,
                 const std::string& key);

}  // namespace ckptcheck
