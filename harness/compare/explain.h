#pragma once

#include "harness/compare/compare.h"
#include "harness/compare/relation.h"

namespace ckptcheck {

// Looks for the causes of the differences between two trees, A (`expected`) and B (`actual`), and notes each
// on the differences that it explains. Those that explain the most keys come first.
std::vector<Explanation> explain(Differences& differences, const Tree& actual, const Tree& expected);

// The keys that are one tensor, for each that has more than one.
std::vector<Words> tied_groups(const Tree& tree);

// The pairs of keys that are one tensor in `tied` and, by its own record, two in `apart`.
std::vector<std::pair<std::string, std::string>> lost_ties(const Tree& tied, const Tree& apart);

}  // namespace ckptcheck
