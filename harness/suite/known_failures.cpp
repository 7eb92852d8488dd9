#include "harness/suite/known_failures.h"

#include <algorithm>

#include "harness/tree/glob.h"

namespace ckptcheck {

void apply_known_failures(CaseResult& result, const std::vector<KnownFailure>& known) {
  const std::string file_name = result.name.substr(0, result.name.find('@'));
  const auto entry = std::find_if(known.begin(), known.end(), [&](const KnownFailure& each) {
    return each.glob == result.name || each.glob == file_name || glob_matches(each.glob, result.name);
  });
  if (entry == known.end()) return;
  Findings& findings = result.verdict.findings;
  if (result.status == Status::kPass) {
    result.status = Status::kFail;
    findings.push_back(
        {.code = "known_failure_passes",
         .message = fmt::format("The case passes, but is listed as a known failure: {}", entry->reason),
         .why = "While it is listed, nobody would notice if it broke again.",
         .remedy = "Take it off the list, or narrow the glob.",
         .place = entry->place});
  } else if (result.status == Status::kFail &&
             (!entry->component || entry->component == findings.front().component)) {
    result.status = Status::kSkip;
    result.known_failure = entry->reason;
    findings.insert(findings.begin(), {.status = Status::kSkip,
                                       .code = "known_failure",
                                       .message = "Known failure: " + entry->reason,
                                       .why = "The trainer file lists it, so it does not fail the run.",
                                       .remedy = "Fix the cause, and take the case off the list.",
                                       .place = entry->place});
  }
}

}  // namespace ckptcheck
