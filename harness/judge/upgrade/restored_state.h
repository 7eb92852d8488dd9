#pragma once

#include "harness/judge/upgrade/saved_values.h"

// The state that today's code starts with, against the state that the pinned code restored.
namespace ckptcheck {

struct RestoredState {
  Divergences lost;
  std::size_t compared = 0;  // values that are exact

  // The rest are labels, such as "weights/fc.bias".
  Differences undeclared;  // tensors that only one side has, and that no rule and no equal value explains
  std::map<std::string, std::string> renamed;  // with no rule: the pinned label, and today's for that value
  Words unverified;  // today's code lacks them, or the pin's files lack their sources
  Words rebuilt;     // they differ, but the pinned code made them itself too
  Words unused_rules;
  bool is_other_model = false;  // the rules add or drop parameters
  bool restores_more = false;   // than the pinned code did

  bool has_lost(Component component) const;
};

// Both traces of that rank must have a start. `files` are those of the pinned checkpoint.
RestoredState compare_restored_state(const Trial& trial, const Policy& policy, const Tree& files,
                                     std::size_t rank, Rulings& rulings);

// Settings and positions of a schedule, which a library may compute in another way.
bool are_close(const Value& actual, const Value& expected);

}  // namespace ckptcheck
