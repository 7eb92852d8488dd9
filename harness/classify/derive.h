#pragma once

#include "harness/classify/classify.h"
#include "harness/compare/compare.h"

namespace ckptcheck {

struct DeriveOptions {
  bool values = false;  // the converted tensors must equal the target's
  Tolerance tolerance;
  bool strict = false;  // a rule that matches nothing is a failure
};

// Key coverage of a load that nobody ran: the rules are executed on the source's tensors, and the result is
// held against the target's. Of a model's folder, only the weights take part. Throws a PlacedError if a
// transform cannot be executed.
Classification classify_trees(Tree source, Tree target, const Rules& rules, const DeriveOptions& options,
                              const Meter& meter = {});

}  // namespace ckptcheck
