#include "harness/cases/expect/explain.h"
#include "harness/cases/expect/history.h"
#include "harness/cases/expectations.h"
#include "harness/cases/run_checks.h"

namespace ckptcheck::expect {

Check agrees_with(const Node& table, Scope& scope) {
  const RunId run = scope.run(table.at("run"));
  const RunId other = scope.run(table.at("agrees_with"));
  if (run == other) table.at("agrees_with").fail("compares a run with itself");
  return [run, other, tolerance = read_tolerance(table)](Evidence& evidence, Verdict& verdict) {
    require_long_control(evidence.run(run), evidence.run(other));
    for (const RunId side : {run, other}) {
      for (const RunResult* link : evidence.chain(side)) {
        trace_of(*link);
        if (!made_planned_steps(*link)) throw Unproven(wrong_step_count(*link));
      }
    }
    HistoryCheck check(evidence, run, other, tolerance);
    const Divergences found = check.divergence();
    for (const Divergence& each : found) {
      Finding& finding =
          verdict.findings.emplace_back(explain(each, evidence.run(run).name(), evidence.run(other).name()));
      finding.why =
          "What sets the two runs apart, such as a save or a wrapper, must not change the training.";
      finding.remedy = "Look for where that draws random numbers, moves the loader or writes to the model.";
    }
    if (found.empty()) check.conclude(verdict);
  };
}

}  // namespace ckptcheck::expect
