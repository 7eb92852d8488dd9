#include "harness/expect/expectations.h"
#include "harness/judge/steps.h"
#include "harness/run/hearing.h"

namespace ckptcheck::expect {

Check agrees_with(const Node& table, Scope& scope) {
  const RunId run = scope.run(table.at("run"));
  const RunId other = scope.control(table.at("agrees_with"));
  if (run == other) table.at("agrees_with").fail("compares a run with itself");
  return [run, other, stated = read_tolerance(table)](Evidence& evidence, Verdict& verdict) {
    for (const RunResult* link : evidence.chain(other)) {
      if (link->trace && !made_planned_steps(*link)) throw Unproven(wrong_step_count(*link));
    }
    add_judgement(hear(evidence, Question::kAgrees, evidence.chain(run), evidence.chain(other),
                       policy_of(evidence.trainer(), stated)),
                  verdict);
  };
}

}  // namespace ckptcheck::expect
