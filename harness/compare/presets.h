#pragma once

#include <set>

#include "harness/tree/tree.h"

namespace ckptcheck {

// What a framework's checkpoints hold that may differ after an exact resume.
struct Preset {
  std::string framework;  // as `ckptcheck init` names it, or empty
  std::string marker;     // a key that only its checkpoints have; the globs start where this does
  Words harmless;
};

const std::vector<Preset>& presets();

// The globs of every preset whose marker the checkpoint has.
Words harmless_keys(const Tree& checkpoint);

// The keys that differ as an exact resume makes them differ, in checkpoints that both have a preset's marker.
// No run vouches for two files, so beyond a preset's globs their values must fit that cause. Keys that hold a
// run's folder are given A's spelling in B.
std::set<std::string> harmless_differences(const Tree& a, Tree& b);

}  // namespace ckptcheck
