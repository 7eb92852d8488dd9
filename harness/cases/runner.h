#pragma once

#include "harness/cases/plan.h"

namespace ckptcheck {

struct CaseResult {
  const Case* spec = nullptr;
  std::string name;
  std::optional<std::string> fault;  // that was injected
  std::optional<Finding> caught_by;  // when checking `catches`: the first finding that the fault caused
  Status status = Status::kError;
  Verdict verdict;                 // its findings have the root cause first
  std::set<std::string> backends;  // as the runs' traces name them
  int runs_finished = 0;
  double seconds = 0;
  std::optional<fs::path> folder;  // the working folder, if it was kept
};

// Why the case is not valid for this trainer, if it is not. It runs nothing.
std::optional<Finding> find_mistake(const Case& spec, const Setup& setup);

// Runs a case in `folder`, which it makes only if there is something to run. Every problem becomes a finding.
CaseResult run_case(const Case& spec, const Setup& setup, const fs::path& folder);

}  // namespace ckptcheck
