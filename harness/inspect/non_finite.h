#pragma once

#include "harness/inspect/verify.h"

namespace ckptcheck {

// Reads every tensor, or `only` those. Adds a finding for each NaN or infinity that training cannot go on
// from, and notes those that are there by design.
void check_values(const Checkpoint& checkpoint, Verification& result, const Meter& meter,
                  const std::set<std::string>* only);

}  // namespace ckptcheck
