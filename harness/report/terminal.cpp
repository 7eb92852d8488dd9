#include "harness/report/terminal.h"

#include "harness/report/style.h"

namespace ckptcheck {
namespace {

using Cause = std::tuple<std::string, std::optional<Component>, std::string>;

// The reason and the remedy of a cause are given once, however many cases meet it.
std::string case_text(const CaseResult& result, const Report& report, std::set<Cause>& explained,
                      bool colour) {
  constexpr std::size_t kShownInFull = 3;
  const std::string title = result.title();
  std::string text = fmt::format("\n{} {}{}\n", badge(result.status, colour), printable(result.name),
                                 title.empty() ? "" : ": " + printable(title));
  std::size_t in_full = 0;
  for (const Finding& finding : result.verdict.findings) {
    const bool is_new =
        explained.emplace(finding.code, finding.component, finding.remedy).second || result.verdict.sweep;
    text += findings_text({finding}, is_new && in_full++ < kShownInFull ? 1 : 0, 1);
  }
  if (result.folder) text += fmt::format("  kept:  {}\n", printable(result.folder->string()));
  return text + fmt::format("  rerun: {}\n", report.rerun(result));
}

std::string counts_text(std::map<Status, int> counts) {
  std::string text = fmt::format("{} passed, {} failed", counts[Status::kPass], counts[Status::kFail]);
  if (counts[Status::kError] > 0) text += ", " + counted(counts[Status::kError], "error");
  if (counts[Status::kInconclusive] > 0)
    text += fmt::format(", {} inconclusive", counts[Status::kInconclusive]);
  if (counts[Status::kSkip] > 0) text += fmt::format(", {} skipped", counts[Status::kSkip]);
  return text;
}

std::string listed(const std::set<std::string>& words) { return join({words.begin(), words.end()}); }

}  // namespace

std::string verdict_line(const CaseResult& result, bool colour) {
  Words notes;
  const Verdict& verdict = result.verdict;
  if (result.status == Status::kSkip) notes.push_back(verdict.findings.front().message);
  for (const MovedCut& cut : result.moved_cuts) notes.push_back(cut.text());
  if (verdict.sweep && !result.caught_by) notes.push_back(verdict.sweep->text());
  if (result.caught_by) {
    const auto component = result.caught_by->component;
    notes.push_back(fmt::format("caught: {}{}", result.caught_by->code,
                                component ? fmt::format(" in {}", name_of(*component)) : ""));
  } else if (result.status == Status::kPass) {
    if (!verdict.unchanged.empty()) notes.push_back("never changed: " + listed(verdict.unchanged));
    if (!verdict.unobserved.empty()) notes.push_back("not compared: " + listed(verdict.unobserved));
    if (!verdict.ignored.empty())
      notes.push_back("left out: " + join_some({verdict.ignored.begin(), verdict.ignored.end()}));
    if (result.folder) notes.push_back("kept: " + result.folder->string());
  }
  return fmt::format("{} {}{}\n", badge(result.status, colour, 5),
                     printable(result.status == Status::kPass ? result.tested_as() : result.name),
                     notes.empty() ? "" : fmt::format("  ({})", printable(join(notes, "; "))));
}

std::string findings_so_far(const Report& report, bool colour) {
  const auto is_interruption = [](const Finding& finding) { return finding.code == "interrupted"; };
  std::string text;
  std::set<Cause> explained;
  for (CaseResult result : report.suite.cases) {
    std::erase_if(result.verdict.findings, is_interruption);
    if (result.status < Status::kPass && status_of(result.verdict.findings) < Status::kPass)
      text += case_text(result, report, explained, colour);
  }
  return text;
}

std::string interruption_text(const SuiteResult& suite) {
  std::string text = "\ninterrupted\n";
  for (const CaseResult& result : suite.cases) {
    if (result.folder)
      return text + fmt::format("kept: {}\n", printable(result.folder->parent_path().string()));
  }
  return text;
}

std::string closing_text(const Report& report, bool colour) {
  std::string text;
  std::map<std::string, std::map<Status, int>> families;
  std::set<std::string> backends;
  std::set<std::string> notes(report.suite.notes.begin(), report.suite.notes.end());
  std::set<Cause> explained;
  int known = 0;
  for (const CaseResult& result : report.suite.cases) {
    if (result.status < Status::kPass) text += case_text(result, report, explained, colour);
    notes.insert(result.verdict.notes.begin(), result.verdict.notes.end());
    known += result.known_failure ? 1 : 0;
    ++families[result.spec->family][result.status];
    if (result.status != Status::kSkip) backends.insert(result.backends.begin(), result.backends.end());
  }
  text += "\n";
  for (const std::string& note : notes) text += fmt::format("note: {}\n", printable(note));
  for (const auto& [family, counts] : families) {
    if (families.size() > 1) text += fmt::format("  {:<16} {}\n", printable(family), counts_text(counts));
  }
  return text + fmt::format("{} {} in {:.1f} s{}\n", badge(report.suite.status, colour),
                            counts_text(count_statuses(report.suite)) +
                                (known > 0 ? fmt::format(" ({})", counted(known, "known failure")) : ""),
                            report.suite.seconds,
                            backends.empty() ? "" : ", on " + printable(listed(backends)));
}

std::string listing_text(const std::vector<Case>& cases) {
  std::string text;
  for (const Case& each : cases) {
    const std::string about =
        each.invalid ? fmt::format("ERROR {}: {}", each.invalid->place.text(), each.invalid->message)
                     : each.title;
    text += fmt::format("{:<60} {}\n", printable(each.name), printable(about));
  }
  return text;
}

}  // namespace ckptcheck
