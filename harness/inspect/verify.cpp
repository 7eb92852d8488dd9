#include "harness/inspect/verify.h"

#include <algorithm>

#include "harness/inspect/completeness.h"
#include "harness/inspect/non_finite.h"
#include "harness/inspect/ranks.h"
#include "harness/inspect/rivals.h"

namespace ckptcheck {
namespace {

void check_checksums(const Checkpoint& checkpoint, const Meter& meter) {
  std::vector<Job> jobs;
  jobs.reserve(checkpoint.checks.size());
  for (const IntegrityCheck& check : checkpoint.checks) jobs.push_back({1, check.bytes, true});
  for_each_piece(jobs, [&](const Piece& piece, Buffers&) { checkpoint.checks[piece.job].run(); }, meter);
}

Finding unread(const CheckpointFile& file) {
  return {.status = Status::kInconclusive,
          .code = "unread_format",
          .message = file.unread
                         ? fmt::format("{} is {}, which this release does not read.", file.name, file.format)
                         : fmt::format("{} may hold weights, but is in no format that we read.", file.name),
          .why = file.unread
                     ? "It may be cut short or hold values that are not finite, and we would not see it."
                     : "It is either damaged or in a format of the trainer's own.",
          .remedy = "Load it with the program that wrote it.",
          .key = file.name};
}

}  // namespace

Verification verify(const Checkpoint& checkpoint, const Meter& meter,
                    const std::set<std::string>* non_finite) {
  require_all_ranks(checkpoint);
  Verification result{.findings = find_missing_parts(checkpoint)};
  for (const IntegrityCheck& check : checkpoint.checks) result.checksums += check.is_checksum ? 1 : 0;
  check_checksums(checkpoint, meter);
  check_values(checkpoint, result, meter, non_finite);
  for (Finding& finding : find_stale_weights(checkpoint, meter))
    result.findings.push_back(std::move(finding));
  Words unsealed;
  for (const CheckpointFile& file : checkpoint.files) {
    if (file.suspect && !checkpoint.is_branch) result.findings.push_back(unread(file));
    if (!file.has_checksums && file.name != "manifest.json") unsealed.push_back(file.name);
  }
  if (!unsealed.empty())
    result.notes.push_back(
        fmt::format("no checksums, so a changed bit would not show: {}", join_some(unsealed)));
  std::stable_sort(result.findings.begin(), result.findings.end(),
                   [](const Finding& a, const Finding& b) { return a.status < b.status; });
  return result;
}

std::string summary_of(const Verification& verification) {
  const auto count = [&](const Words& codes) {
    return std::count_if(verification.findings.begin(), verification.findings.end(),
                         [&](const Finding& each) { return contains(codes, each.code); });
  };
  const auto checksums = static_cast<long long>(verification.checksums);
  const auto spoilt = count({"not_finite"});
  const std::string_view opening = count({"no_tensors", "no_weights", "no_index", "unfinished_save"}) > 0
                                       ? "a part is missing; in the rest"
                                   : count({"stale_weights"}) > 0 ? "two sets of weights disagree; in both"
                                   : count({"unread_format"}) > 0 ? "a part was not read; in the rest"
                                                                  : "read everything";
  return fmt::format("{}: {} hold{}, {}", opening, counted(checksums, "checksum"), checksums == 1 ? "s" : "",
                     spoilt == 0 ? "no NaN or stray infinity in a tensor"
                                 : "NaN or infinity under " + counted(spoilt, "key"));
}

}  // namespace ckptcheck
