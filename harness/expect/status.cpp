#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"

namespace ckptcheck::expect {

Check status(const Node& table, Scope& scope) {
  const Node stated = table.at("status");
  scope.use_classification(stated);
  return [expected = stated.one_of({"PASS", "FAIL", "INCONCLUSIVE", "NOT_LOADED"})](Evidence& evidence,
                                                                                    Verdict& verdict) {
    const Classification result = evidence.classification();
    verdict.keys = to_value(result);
    if (result.status_name() == expected) return;
    if (expected != "PASS") {
      verdict.findings.push_back(
          {.code = "wrong_status",
           .message = fmt::format("The classification is {}, not {}.", result.status_name(), expected),
           .why = "The case states what these keys and rules must give.",
           .remedy = "Compare the load report with the rules; if the new status is right, change the case.",
           .facts = Value::Table{{"expected", expected}, {"actual", result.status_name()}},
           .component = Component::kKeys});
    } else if (result.not_loaded) {
      verdict.findings.push_back(
          unobserved(fmt::format("The classification is NOT_LOADED: {}.", *result.not_loaded)));
      verdict.findings.back().code = "not_loaded";
      verdict.findings.back().remedy =
          "Give [classify] a load_report, or a run that loads a checkpoint and traces the load.";
    } else {
      verdict.findings.insert(verdict.findings.end(), result.findings.begin(), result.findings.end());
    }
  };
}

}  // namespace ckptcheck::expect
