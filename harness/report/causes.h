#pragma once

#include "harness/suite/runner.h"

// Many cases meet the same fault. These say each thing once: docs/ci.md.
namespace ckptcheck {

// Points into the results that it was found in.
struct Cause {
  const Finding* finding;
  std::vector<const CaseResult*> cases;  // each once; `finding` is the first one's
};

// The root causes of the cases that FAIL. Each such case that has a finding is under at least one.
std::vector<Cause> root_causes(const std::vector<CaseResult>& results);

// The same for the cases that are an ERROR, and then for those that are INCONCLUSIVE.
std::vector<Cause> obstacles(const std::vector<CaseResult>& results);

struct SkipReason {
  std::string text;  // with no full stop
  Words cases;
};

// Takes each skipped case's name and message. Messages that differ only in one quoted name become one, as in
// `The trainer file has no option "compile" or "ema"`. The most common reason is first.
std::vector<SkipReason> skip_reasons(const std::vector<std::pair<std::string, std::string>>& skips);

}  // namespace ckptcheck
