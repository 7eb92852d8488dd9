#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"
#include "harness/run/run_checks.h"

namespace ckptcheck::expect {

// A trainer may go on after some failures, and exit with 0, as long as it says so.
Check complains(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  const RunId calm = scope.run(table.at("complains_more_than"));
  if (id == calm) table.at("complains_more_than").fail("compares a run with itself");
  scope.spec(id).expected_to_fail = true;
  return [id, calm](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    if (!run.exit.succeeded() || complaints_in(run) > complaints_in(evidence.run(calm))) return;
    verdict.findings.push_back(
        {.code = "not_reported",
         .message = fmt::format(
             "Run \"{}\" exited with code 0, and logged no more errors or warnings than run \"{}\".",
             run.name, evidence.run(calm).name),
         .why = "Nobody learns of the failure until a resume needs what was lost.",
         .remedy = "Wait for a background writer, and print its error or let it reach the exit code.",
         .facts = facts_of(run),
         .component = Component::kOther});
  };
}

}  // namespace ckptcheck::expect
