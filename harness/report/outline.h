#pragma once

#include "harness/inspect/digest.h"

namespace ckptcheck {

// A tree as indented lines, for a person. Unless `unfolded`, numbered branches of one structure are shown
// once and long runs of scalars are cut short. Each of `shared` is marked with its number.
std::string outline_of(const Tree& tree, const std::vector<Words>& shared, const Digests& digests,
                       bool unfolded);

}  // namespace ckptcheck
