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
    add_judgement(hear(evidence, Question::kRestores, chain, control, policy_of(evidence.trainer())),
                  verdict);
  };
}

}  // namespace ckptcheck::expect
