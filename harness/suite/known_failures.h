#pragma once

#include "harness/suite/runner.h"

namespace ckptcheck {

// Turns a failure that the trainer file lists into a skip, and a pass of such a case into a failure.
void apply_known_failures(CaseResult& result, const std::vector<KnownFailure>& known);

}  // namespace ckptcheck
