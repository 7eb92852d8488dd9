#include "harness/expect/expectations.h"
#include "harness/judge/restoration.h"
#include "harness/run/hearing.h"

namespace ckptcheck::expect {

Check restores(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  const RunId parent = scope.run(table.at("restores"));
  if (scope.spec(id).resume != parent) table.at("restores").fail("the run does not resume this one");
  return [id](Evidence& evidence, Verdict& verdict) {
    const Chain chain = evidence.chain(id);
    const Chain control =
        needs_a_control({chain.begin(), chain.end()}) ? Chain{&evidence.unbroken(id)} : Chain{};
    const Policy policy = policy_of(evidence.trainer());
    const Heard heard = hear(evidence, Question::kRestores, chain, control, policy);
    // A difference that has not acted yet is a loss only if experiments show that it will.
    if (!control.empty() && heard.judgement.status() == Status::kPass) {
      Heard further = hear(evidence, Question::kContinues, chain, control, policy);
      if (further.judgement.status() == Status::kPass) {
        make_experiments(evidence, chain, *control.back(), policy, further);
        add_judgement(further, verdict);
      }
    }
    add_judgement(heard, verdict);
  };
}

}  // namespace ckptcheck::expect
