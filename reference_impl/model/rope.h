#pragma once

#include <vector>

#include "harness/tree/node.h"

namespace ckptcheck::reference {

// Radians a position, for each pair of a head. `rope` is a config.json's rope_parameters: default, linear or
// llama3.
std::vector<float> rope_frequencies(const Node& rope, int head_width);

// The `rotation` that SplitHeads takes.
std::vector<float> rope_table(const std::vector<float>& frequencies, int length);

}  // namespace ckptcheck::reference
