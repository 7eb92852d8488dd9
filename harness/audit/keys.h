#pragma once

#include "harness/audit/facts.h"

// Reads the counters, positions and scores of a checkpoint from its keys.
namespace ckptcheck::audit {

struct Key {
  std::string_view text;  // as in the tree
  std::string stable;     // the same in each checkpoint of a series
  const Leaf* leaf;
  Component component;
  std::string generator;  // a hash, if it is part of an RNG's state
};

// A scalar, or a tensor of one element.
std::optional<double> number_in(const Leaf& leaf);

// The part of an optimizer's key that names the optimizer.
std::string optimizer_of(std::string_view key);

// Whether the key, which is an optimizer's, counts its updates.
bool is_an_update_count(std::string_view key);

// Fills all of the snapshot that needs no tensor, and the best checkpoints that it names.
void read_keys(const Tree& tree, const std::vector<Key>& keys, Facts& facts);

}  // namespace ckptcheck::audit
