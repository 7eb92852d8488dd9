#pragma once

#include "harness/suite/suite.h"

// What the cases would catch: each of a trainer's listed faults against each case that passes without it.
namespace ckptcheck {

inline constexpr int kLeastDiagnosedPercent = 90;

struct Catch {
  std::string name;  // of the case
  Finding finding;   // its first
};

struct FaultResult {
  ListedFault fault;
  std::vector<Catch> catches;      // in the order of the cases
  std::optional<Finding> trouble;  // the first ERROR, such as that the trainer does not know the fault

  bool caught() const { return !catches.empty(); }
  // By the first finding that a user would read.
  std::optional<Component> named() const {
    return caught() ? catches.front().finding.component : std::nullopt;
  }
  bool diagnosed() const { return named() == fault.component; }
  // The first cause that an experiment verified in any case, or null.
  const Finding* verified() const;
  // Empty unless the catalogue says what became of the value.
  std::optional<bool> remedy_fits() const;
};

struct FaultMatrix {
  std::vector<FaultResult> faults;
  Words idle_cases;  // that pass, and catch none of them
  double seconds = 0;

  std::int64_t caught() const;
  std::int64_t diagnosed() const;
  Status status() const;
};

// `correct` is the result of the cases with no fault. An interrupt ends the matrix early.
FaultMatrix run_fault_matrix(const SuiteResult& correct, const std::vector<ListedFault>& faults,
                             const Setup& setup, SuiteOptions options, const SuiteListener& listener,
                             const std::function<void(const FaultResult&)>& finished);

}  // namespace ckptcheck
