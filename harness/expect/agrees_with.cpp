#include "harness/expect/expectations.h"
#include "harness/expect/explain.h"
#include "harness/expect/history.h"
#include "harness/explain/save_side_effects.h"
#include "harness/run/run_checks.h"

namespace ckptcheck::expect {

Check agrees_with(const Node& table, Scope& scope) {
  const RunId run = scope.run(table.at("run"));
  const RunId other = scope.control(table.at("agrees_with"));
  if (run == other) table.at("agrees_with").fail("compares a run with itself");
  return [run, other, stated = read_tolerance(table)](Evidence& evidence, Verdict& verdict) {
    require_long_control(evidence.run(run), evidence.run(other));
    for (const RunId side : {run, other}) {
      for (const RunResult* link : evidence.chain(side)) {
        trace_of(*link);
        if (!made_planned_steps(*link)) throw Unproven(wrong_step_count(*link));
      }
    }
    std::vector<HistoryCheck> checks = history_checks(evidence.chain(run), evidence.control(other),
                                                      evidence.tolerance(stated), evidence.trainer().ignore);
    for (HistoryCheck& check : checks) {
      const Divergences found = check.causes();
      for (const Divergence& each : found) {
        for (const Finding& cause : changed_between_steps(check, each)) verdict.findings.push_back(cause);
        Finding& finding = verdict.findings.emplace_back(explain(each, check, evidence.run(run).name()));
        finding.why =
            "What sets the two runs apart, such as a save or a wrapper, must not change the training.";
        finding.remedy = "Look for where that draws random numbers, moves the loader or writes to the model.";
        if (checks.size() > 1) finding.rank = check.control().ranks().at(check.rank())->rank;
      }
      if (!found.empty()) return;
    }
    if (checks.front().actual().steps.size() != checks.front().expected().steps.size())
      throw Unproven(
          unobserved("The two runs make different numbers of updates, so they cannot be compared."));
    for (HistoryCheck& check : checks) check.conclude(verdict);
  };
}

}  // namespace ckptcheck::expect
