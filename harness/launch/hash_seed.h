#pragma once

#include <array>
#include <cstdlib>

#include "harness/launch/probe.h"

// Python orders a set of strings by a seed that each process draws. A resumed job has another than its
// parent, and which one must not be left to chance.
namespace ckptcheck {

inline constexpr const char* kHashSeedVariable = "PYTHONHASHSEED";
inline constexpr std::array<int, 2> kHashSeeds{1009, 2003};

// Sets one of those, and says so, unless the user has set the variable.
inline bool choose_hash_seed(std::size_t index, Environment& environment) {
  const char* inherited = std::getenv(kHashSeedVariable);
  if (environment.contains(kHashSeedVariable) || (inherited != nullptr && *inherited != '\0')) return false;
  environment[kHashSeedVariable] = std::to_string(kHashSeeds.at(index));
  return true;
}

}  // namespace ckptcheck
