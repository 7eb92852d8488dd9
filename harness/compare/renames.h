#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/tree/text.h"

namespace ckptcheck {

// One change of whole parts that turns several keys into others, such as a prefix that was added.
struct Rename {
  std::string from, to;
  bool at_start = false;
  std::vector<std::pair<std::size_t, std::size_t>> pairs;  // indices into the two lists
};

// Guesses, from the names alone, which keys of `from` became which of `to`. `fits` vetoes a pair of indices.
// No key is in two pairs, and renames that explain more keys come first.
std::vector<Rename> guess_renames(const Words& from, const Words& to,
                                  const std::function<bool(std::size_t, std::size_t)>& fits);

}  // namespace ckptcheck
