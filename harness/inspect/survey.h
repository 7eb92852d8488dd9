#pragma once

#include <set>

#include "harness/formats/checkpoint.h"
#include "harness/tree/finding.h"

namespace ckptcheck {

// A part of a key that a wrapper added, such as `_orig_mod.`.
struct WrapperPrefix {
  std::string prefix;
  std::string wrapper;
  std::size_t keys = 0;
};

// What a checkpoint's keys say about the run that saved it. All of it is guessed from names.
struct Survey {
  std::size_t tensors = 0;
  std::uint64_t elements = 0, bytes = 0;  // with tied tensors counted once
  std::vector<Words> shared;              // the keys on one storage
  std::optional<std::int64_t> step;
  std::string step_key;
  bool has_several_steps = false;
  std::set<Component> present;
  std::vector<Component> absent;  // of those that every exact resume needs
  std::vector<WrapperPrefix> prefixes;
};

// Reads no tensor but a step counter.
Survey survey_of(const Checkpoint& checkpoint);

// The component of a leaf. A lone file's name can settle it: optimizer.pt, rng_state.pth.
Component component_in(const Checkpoint& checkpoint, std::string_view key, const Leaf& leaf);

// "no random state: a resume will not be exact".
std::string_view cost_of_absence(Component component);

}  // namespace ckptcheck
