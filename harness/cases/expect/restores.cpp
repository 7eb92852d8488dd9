#include "harness/cases/expect/explain.h"
#include "harness/cases/expect/history.h"
#include "harness/cases/expectations.h"

namespace ckptcheck::expect {

Check restores(const Node& table, Scope& scope) {
  const RunId run = scope.run(table.at("run"));
  const RunId saver = scope.run(table.at("restores"));
  if (scope.spec(run).resume != saver) table.at("restores").fail("the run does not resume this one");
  return [run, saver](Evidence& evidence, Verdict& verdict) {
    const auto& start = trace_of(evidence.run(run)).start;
    const Trace& saved = trace_of(evidence.run(saver));
    find_lost_state(evidence.run(run), evidence.run(saver), verdict.findings);
    if (!start || !saved.end || !shows_weights(&*start) ||
        !one_sided(start->state, saved.end->state).empty()) {
      throw Unproven(
          unobserved(fmt::format("The start of run \"{}\" and the end of run \"{}\" must show the same "
                                 "components, the weights among them.",
                                 evidence.run(run).name(), evidence.run(saver).name())));
    }
    note_limits(saved.start ? &*saved.start : nullptr, saved.end->state, {}, {}, verdict);
  };
}

}  // namespace ckptcheck::expect
