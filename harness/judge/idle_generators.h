#pragma once

#include "harness/judge/trial.h"

namespace ckptcheck {

// Finds which of the probe's RNGs a file holds, by the hash of its state. The traces have shown by then that
// training does not depend on how that RNG differs.
class IdleGenerators {
 public:
  explicit IdleGenerators(const Trial& trial);

  // Whether the probe saw this state at all.
  bool knows(const Label& label) const { return generators_.contains(label.generator); }

  // Whether it is one of a library's global RNGs, and every resume restored it. Much else draws from those,
  // as a new DataLoader iterator does. A script's own RNG has a purpose, which may lie beyond the tested
  // steps.
  bool was_restored_and_is_shared(const Label& label) const;

 private:
  const Trial& trial_;
  std::map<std::string, std::set<std::pair<std::size_t, std::string>>> generators_;  // their ranks and names
  mutable std::map<std::string, bool> restored_;
};

}  // namespace ckptcheck
