#pragma once

#include <set>

#include "harness/tree/node.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// What a framework's checkpoints hold that may differ after an exact resume: the files in presets/.
struct Preset {
  struct Key {
    std::string glob;
    std::string reason;
    std::string since;                  // the first release of the library for which that holds
    std::optional<std::string> before;  // the first for which it does not
  };

  std::string framework;  // as `ckptcheck init` names it, or empty
  std::string marker;     // a key that only its checkpoints have; the globs start where this does
  std::string library;
  std::string version_key;  // where a checkpoint may give the library's release
  std::vector<Key> keys;
  std::vector<Key> live;  // globs of "package.Class.attribute", for the census
};

Preset read_preset(const Node& root);
const std::vector<Preset>& presets();

// The keys of each preset whose marker the checkpoint has, with their globs moved to that place. The release
// comes from the checkpoint, or else from `versions`. If neither gives it, the keys of the newest apply.
std::vector<Preset::Key> preset_keys(const std::vector<Preset>& from, const Tree& checkpoint,
                                     const Value& versions = {});

// The live keys of all presets, for the releases in `versions`.
std::vector<Preset::Key> live_keys(const std::vector<Preset>& from, const Value& versions);

// The keys that differ as an exact resume makes them differ, in checkpoints that both have a preset's marker.
// No run vouches for two files, so beyond a preset's globs their values must fit that cause. Keys that hold a
// run's folder are given A's spelling in B.
std::set<std::string> harmless_differences(const Tree& a, Tree& b);

}  // namespace ckptcheck
