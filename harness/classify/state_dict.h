#pragma once

#include "harness/classify/rules.h"
#include "harness/formats/checkpoint.h"

namespace ckptcheck {

// The tree of a checkpoint that is to be classified, without its tensors' attributes. If it is a pickled
// state dict, each entry that holds no tensor gets a stand-in, since load_state_dict misses or refuses that
// key too.
Tree tree_to_classify(Checkpoint checkpoint);

// One side of a load, with a tensor for each key that load_state_dict counts. An entry that is no tensor,
// such as a module's extra state, is an opaque tensor that stands in for its leaves.
struct StateDict {
  Tree entries;
  std::map<std::uint64_t, Tree> contents;  // the leaves of each stand-in, by the id of its storage
  // The codes, scales and settings of each quantised entry, by the rest of their keys.
  struct Parts {
    Tree codes, settings;
  };
  std::map<std::string, Parts> parts;
  std::map<std::string, std::string> places;  // of the entries that are one rank's part of a tensor

  // The type and shape that an entry has for a load. It stays opaque unless it stands in for a tensor.
  Tensor as_loaded(const Tensor& entry) const;

  // The leaves that one of its entries stands for, under a key.
  void add_leaves(Tree& tree, const std::string& key, const Tensor& entry) const;
};

enum class LoadSide { kSource, kTarget };

// Of a model's folder, only the weights. The notes name the files that are left out.
StateDict state_dict_of(Tree tree, LoadSide side, const Rules& rules, Words& notes);

// Whether the target takes whatever it is given under that key, as extra state and a lazy parameter do.
bool takes_any_tensor(std::string_view key, const Tensor& target);

// Globs that name all the tensors inside a stand-in name the stand-in. Adds a glob for each such key, and
// returns the globs that were used in this way.
Words extend_to_stand_ins(Words& globs, const StateDict& side);

}  // namespace ckptcheck
