#include "harness/expect/expectations.h"
#include "harness/run/hearing.h"

namespace ckptcheck::expect {

Check continues(const Node& table, Scope& scope) {
  const RunId run = scope.run(table.at("run"));
  const Node name = table.at("continues");
  const RunId whole = scope.control(name);
  if (scope.spec(whole).stored) return continues_pin(table, scope);
  if (const auto rules = table.find("rules")) rules->fail("is only for a run that continues a pin");
  if (!scope.spec(run).resume)
    table.at("run").fail("this run resumes nothing; compare unbroken runs with agrees_with");
  if (scope.spec(whole).resume) name.fail("the control must be an unbroken run");
  for (auto link = scope.spec(run).resume; link; link = scope.spec(*link).resume) {
    if (*link == whole) name.fail("the control must be a separate run, not the one that was stopped");
  }
  return [run, whole, also = table.texts_at("also"), stated = read_tolerance(table)](Evidence& evidence,
                                                                                     Verdict& verdict) {
    Policy policy = policy_of(evidence.trainer(), stated);
    policy.also = also;
    Heard heard = hear(evidence, Question::kContinues, evidence.chain(run), evidence.chain(whole), policy);
    make_experiments(evidence, evidence.chain(run), evidence.run(whole), policy, heard);
    add_judgement(heard, verdict);
    if (!also.empty() && heard.trial.last().stop != heard.trial.whole().stop)
      throw Error("`also` needs both runs to stop at one step");
  };
}

}  // namespace ckptcheck::expect
