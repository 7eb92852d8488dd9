#pragma once

#include "harness/audit/audit.h"

namespace ckptcheck {

Value json_of(const audit::Audit& audit, const std::string& folder);
std::string text_of(const audit::Audit& audit, bool colour);

// For the report files: each checkpoint and each run's restarts as a case, and the `curves` of each run.
Value as_cases(const audit::Audit& audit, const std::string& folder);

// Why there is nothing to audit.
std::string no_checkpoint_in(const std::string& folder);

}  // namespace ckptcheck
