#pragma once

#include "harness/judge/upgrade/restored_state.h"

// What today's resume saves last, against what the pinned resume saved. Only numbers and tensors are
// compared: today's code may write other versions and other paths. It may also write another layout, so what
// has lost its key is looked for by its value.
namespace ckptcheck {

struct LastSave {
  Differences differences;
  std::set<std::string> scalars;  // those of them that a fresh run of today's code may explain
  bool may_be_rounding = true;
  std::optional<std::string> damage;
  std::size_t compared = 0;
  std::size_t trained = 0;  // floats that moved since the cut, and by much more than their bound
  bool is_exact = true;
  Words lone;            // tensors that only the pinned save has
  Differences vanished;  // training moved these in the pinned resume, and today's save has them under no key
};

// `at_cut` are the files of the pinned checkpoint. `start` is that of the first rank, if it is known.
LastSave compare_last_save(const Trial& trial, const Policy& policy, const Tree& at_cut,
                           const RestoredState& start, Rulings& rulings);

}  // namespace ckptcheck
