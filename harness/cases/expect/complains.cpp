#include <algorithm>
#include <fstream>

#include "harness/cases/expect/explain.h"
#include "harness/cases/expectations.h"
#include "harness/cases/run_checks.h"
#include "harness/compare/component.h"

namespace ckptcheck::expect {
namespace {

// A word inside a path, such as the case's own name, says nothing.
std::int64_t lines_of_trouble(const fs::path& log) {
  static const Words kStems{"error",  "errno", "fail",   "exception", "traceback",
                            "cannot", "could", "unable", "warn"};
  std::int64_t count = 0;
  std::ifstream stream(log);
  for (std::string line; std::getline(stream, line);) {
    std::string text;
    for (const std::string_view part : split_after(line, " ")) {
      if (part.find('/') == std::string_view::npos) text += part;
    }
    text = join(words_in(text));
    count += std::any_of(kStems.begin(), kStems.end(),
                         [&](const std::string& stem) { return text.find(stem) != std::string::npos; })
                 ? 1
                 : 0;
  }
  return count;
}

}  // namespace

// A trainer may go on after some failures, and exit with 0, as long as it says so.
Check complains(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  const RunId calm = scope.run(table.at("complains_more_than"));
  if (id == calm) table.at("complains_more_than").fail("compares a run with itself");
  scope.spec(id).expected_to_fail = true;
  return [id, calm](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    if (!run.exit.succeeded() || lines_of_trouble(run.log()) > lines_of_trouble(evidence.run(calm).log()))
      return;
    verdict.findings.push_back(
        {.code = "not_reported",
         .message = fmt::format(
             "Run \"{}\" exited with code 0, and logged no more errors or warnings than run \"{}\".",
             run.name(), evidence.run(calm).name()),
         .why = "Nobody learns of the failure until a resume needs what was lost.",
         .remedy = "Wait for a background writer, and print its error or let it reach the exit code.",
         .facts = facts_of(run),
         .component = Component::kOther});
  };
}

}  // namespace ckptcheck::expect
