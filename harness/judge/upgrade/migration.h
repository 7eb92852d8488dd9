#pragma once

#include <set>

#include "harness/classify/rules.h"
#include "harness/tree/tree.h"

// Applying a rules file to all that belongs to a parameter: its value, its optimizer state and its EMA.
namespace ckptcheck {

using Parameters = std::set<std::string, std::less<>>;

// A key around its parameter's name, as "optimizer/", "fc.weight" and "/exp_avg". If it has none of the
// parameters, the name is its last part.
struct KeyParts {
  std::string before, name, after;
};
KeyParts parts_of(const std::string& key, const Parameters& parameters);

struct Migrated {
  Tensor tensor;  // opaque if only the name could follow the rules
  Words sources;
  bool changed = false;  // by an operation
};

struct Migration {
  std::map<std::string, Migrated> tensors;
  Words unused;  // the transforms that match nothing
};

// Every leaf must be a tensor, and an opaque one stands in for a value that is not known. The keys under
// "weights/" are the parameters themselves. Throws an Error if a transform does not fit those.
Migration migrate(const Tree& tensors, const Parameters& parameters, const Rules& rules);

}  // namespace ckptcheck
