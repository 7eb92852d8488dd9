#pragma once

#include "harness/tree/tree.h"

namespace ckptcheck {

// What a framework's checkpoints hold that may differ after an exact resume.
struct Preset {
  std::string framework;  // as `ckptcheck init` names it
  std::string marker;     // a key that only its checkpoints have; the globs start where this does
  Words harmless;
};

const std::vector<Preset>& presets();

// The globs of every preset whose marker the checkpoint has.
Words harmless_keys(const Tree& checkpoint);

// Whether a command is one that starts several ranks.
bool uses_launcher(const Words& command);

}  // namespace ckptcheck
