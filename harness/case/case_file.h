#pragma once

#include "harness/case/case.h"
#include "harness/case/matrix.h"

namespace ckptcheck {

// The cases of one file, each validated whole. If any part is bad, the result is one case that is `invalid`.
std::vector<Case> read_case_file(const fs::path& file, const std::string& name, const Axes& axes = {});

// An ERROR finding that keeps the line of a PlacedError.
Finding error_finding(std::string code, const std::exception& error, const Place& fallback,
                      std::string remedy);

}  // namespace ckptcheck
