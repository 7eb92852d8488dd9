#pragma once

#include "harness/case/case.h"
#include "harness/case/matrix.h"
#include "harness/case/scope.h"

namespace ckptcheck {

struct CaseSource {
  fs::path file;
  // A kept folder has its own copies of these.
  std::optional<std::string> text;
  std::optional<CaseInputs> inputs;
  bool is_generated = false;
};

// The cases of one file, each validated whole. If any part is bad, the result is one case that is `invalid`.
std::vector<Case> read_cases(const CaseSource& source, const std::string& name, const Axes& axes,
                             const ExpectationKinds& kinds);

// An ERROR finding that keeps the line of a PlacedError.
Finding error_finding(std::string code, const std::exception& error, const Place& fallback,
                      std::string remedy);

}  // namespace ckptcheck
