#pragma once

#include "harness/run/run_source.h"
#include "harness/suite/moved_cuts.h"

namespace ckptcheck {

struct CaseResult {
  const Case* spec = nullptr;
  std::string name;
  std::optional<std::string> fault;  // that was injected
  std::optional<std::int64_t> seed;
  std::optional<Finding> caught_by;  // when checking `catches`: the first finding that the fault caused
  Status status = Status::kError;
  Verdict verdict;                           // its findings have the root cause first
  std::set<std::string> backends;            // as the runs' traces name them
  std::optional<std::string> known_failure;  // the reason that the trainer file gives
  MovedCuts moved_cuts;                      // where its runs were not cut as the case asks
  Value versions;                            // of the libraries that the probe saw
  bool forked = false;
  Words how_it_ran;  // notes that its runs alone do not give
  bool has_every_run = true;
  int runs_finished = 0;
  double seconds = 0;
  std::optional<fs::path> folder;  // the working folder, if it was kept

  // `name` selects the case. This one says where it was cut, and keeps any fault or seed at its end.
  std::string tested_as() const { return name_as_tested(*spec, moved_cuts) + name.substr(spec->name.size()); }
  std::string title() const { return title_as_tested(*spec, moved_cuts); }

  // If no run finished, the trainer may simply not know the fault.
  bool caught_its_fault() const {
    return status == Status::kFail && (runs_finished > 0 || spec->runs.empty());
  }
};

// The folder, inside a case's, in which it is tried again with later cuts.
inline constexpr std::string_view kLaterCuts = "later-cuts";

// Why the case is not valid for this trainer, if it is not. It runs nothing.
std::optional<Finding> find_mistake(const Case& spec, const Setup& setup);

// Runs a case in `folder`, which it makes only if there is something to run. Every problem becomes a finding.
CaseResult run_case(const Case& spec, const Setup& setup, RunSource& source, const fs::path& folder);

}  // namespace ckptcheck
