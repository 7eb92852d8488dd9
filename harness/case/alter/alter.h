#pragma once

#include <functional>
#include <optional>
#include <string>

#include "harness/formats/file.h"
#include "harness/tree/node.h"

namespace ckptcheck {

// A change to one file of a copy of a checkpoint, made before a run starts from it.
struct Alteration {
  Place place;
  std::optional<std::string> file;  // inside the checkpoint; by default its largest
  bool reseal = false;              // whether our manifest is brought up to date afterwards
  std::function<void(const fs::path& file)> apply;
};

// What a crash or a disk does to a file's bytes.
Alteration read_damage(const Node& table);

// What a person or a converter does to a file's contents.
Alteration read_edit(const Node& table);

// Throws a PlacedError if it cannot be done, or if a file that it would change lies outside `sandbox`.
void alter(const fs::path& checkpoint, const Alteration& alteration, const fs::path& sandbox);

}  // namespace ckptcheck
