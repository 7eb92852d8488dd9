#pragma once

#include "harness/transform/convert.h"

namespace ckptcheck {

// What a classification left open, under the names that the transforms gave.
struct Gaps {
  Tree missing;                                                           // targets
  std::map<std::string, Converted> left_over;                             // sources
  std::map<std::string, std::pair<const Tensor*, const Tensor*>> loaded;  // the source's and the target's
};

// Guesses, as TOML to add to the end of the rules file; empty if nothing is open. What would only excuse a
// key is commented out.
std::string suggest_rules(Gaps gaps);

}  // namespace ckptcheck
