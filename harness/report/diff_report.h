#pragma once

#include "harness/compare/diff.h"
#include "harness/tree/finding.h"

namespace ckptcheck {

inline Status status_of(const Diff& diff) { return diff.differences.empty() ? Status::kPass : Status::kFail; }

Value json_of(const Diff& diff);

// Unless `all`, each kind of difference lists only its first few keys.
std::string text_of(const Diff& diff, const Tolerance& tolerance, bool all, bool colour);

}  // namespace ckptcheck
