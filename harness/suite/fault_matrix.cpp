#include "harness/suite/fault_matrix.h"

#include <algorithm>

namespace ckptcheck {
namespace {

// Each once, and only if it passed under every seed.
std::vector<Case> passing_cases(const SuiteResult& suite) {
  std::set<const Case*> excluded;
  for (const CaseResult& each : suite.cases) {
    if (each.status != Status::kPass) excluded.insert(each.spec);
  }
  std::vector<Case> cases;
  for (const CaseResult& each : suite.cases) {
    if (excluded.insert(each.spec).second) cases.push_back(*each.spec);
  }
  return cases;
}

// A sweep takes as long as a hundred other cases, so it meets only the faults that it names or that the
// others miss.
bool is_held_back(const Case& spec, const ListedFault& fault) {
  return spec.sweeps && !contains(spec.catches, fault.name);
}

bool can_meet(const Case& spec, const ListedFault& fault) {
  return fault.rules ? spec.classify && spec.classify->rules_file == fault.rules->correct
                     : !spec.runs.empty();
}

}  // namespace

const Finding* FaultResult::verified() const {
  const auto found =
      std::ranges::find_if(catches, [](const Catch& each) { return each.finding.is_verified; });
  return found != catches.end() ? &found->finding : nullptr;
}

std::optional<bool> FaultResult::remedy_fits() const {
  if (!fault.fate) return std::nullopt;
  const Value* fate = verified() != nullptr ? verified()->facts.find("fate") : nullptr;
  return fate != nullptr && *fate == Value(*fault.fate);
}

std::int64_t FaultMatrix::caught() const {
  return std::count_if(faults.begin(), faults.end(), std::mem_fn(&FaultResult::caught));
}

std::int64_t FaultMatrix::diagnosed() const {
  return std::count_if(faults.begin(), faults.end(), std::mem_fn(&FaultResult::diagnosed));
}

Status FaultMatrix::status() const {
  const bool escapes = std::any_of(faults.begin(), faults.end(),
                                   [](const FaultResult& each) { return !each.caught() && !each.trouble; });
  if (!escapes && caught() < std::ssize(faults)) return Status::kError;
  return escapes || 100 * diagnosed() < kLeastDiagnosedPercent * std::ssize(faults) ? Status::kFail
                                                                                    : Status::kPass;
}

FaultMatrix run_fault_matrix(const SuiteResult& correct, const std::vector<ListedFault>& faults,
                             const Setup& setup, SuiteOptions options, const SuiteListener& listener,
                             const std::function<void(const FaultResult&)>& finished) {
  options.expects_failures = true;
  options.no_skip = false;
  if (!options.seeds.empty()) options.seeds = {options.seeds.front()};
  const std::vector<Case> passing = passing_cases(correct);
  std::set<std::string> busy;
  FaultMatrix matrix;
  for (const ListedFault& fault : faults) {
    if (interrupt_signal() != 0) break;
    Setup faulty = setup;
    faulty.fault = fault.name;
    FaultResult& result = matrix.faults.emplace_back(FaultResult{fault});
    for (const bool held_back : {false, true}) {
      std::vector<Case> cases = passing;
      std::erase_if(cases, [&](const Case& each) {
        return !can_meet(each, fault) || is_held_back(each, fault) != held_back;
      });
      if (cases.empty() || result.caught()) continue;
      const SuiteResult suite = run_suite(cases, faulty, options, listener);
      matrix.seconds += suite.seconds;
      for (const CaseResult& each : suite.cases) {
        if (each.caught_its_fault()) {
          result.catches.push_back({each.spec->name, each.verdict.findings.front()});
          busy.insert(each.spec->name);
        } else if (each.status == Status::kError && !result.trouble) {
          result.trouble = each.verdict.findings.front();
        }
      }
    }
    if (interrupt_signal() != 0 && !result.caught()) {
      matrix.faults.pop_back();
      break;
    }
    finished(result);
  }
  for (const Case& each : passing) {
    if (!busy.contains(each.name) && !each.sweeps) matrix.idle_cases.push_back(each.name);
  }
  return matrix;
}

}  // namespace ckptcheck
