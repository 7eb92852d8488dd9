#pragma once

#include <set>

#include "harness/compare/diff.h"

// What `diff` does about tensors that a tree holds as several leaves.
namespace ckptcheck {

struct QuantisedPairs {
  std::set<std::string> by_value;  // a change of type between these is no difference
  std::set<std::string> exact;     // scales and the like, whose errors no tolerance bounds
};

// Under a tolerance, puts each quantised tensor's values in the place of its codes, under the name that the
// other side has for it. Throws an Error if one that we cannot decode faces a float.
QuantisedPairs pair_quantised(Diff& diff, const Tolerance& tolerance);

// A subclass whose values differ is one difference, however many of its attributes do.
void fold_attributes(Differences& differences);

}  // namespace ckptcheck
