#include "harness/expect/diagnose.h"
#include "harness/expect/expectations.h"
#include "harness/expect/explain.h"
#include "harness/judge/lost_state.h"
#include "harness/run/run_checks.h"

namespace ckptcheck::expect {
namespace {

Findings losses(Evidence& evidence, RunId id, const RunResult& saver) {
  const RunResult& run = evidence.run(id);
  if (run.plan->ranks != saver.plan->ranks) return lost_in_resharding(run, saver);
  Findings suspected = suspected_losses(run, saver);
  if (suspected.empty() || !run.is_probed() || run.updates() == 0 || !made_planned_steps(run))
    return suspected;
  std::vector<HistoryCheck> checks =
      history_checks(evidence.chain(id), evidence.unbroken(id), {}, evidence.trainer().ignore);
  return diagnose_start(checks);
}

}  // namespace

Check restores(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  const RunId parent = scope.run(table.at("restores"));
  if (scope.spec(id).resume != parent) table.at("restores").fail("the run does not resume this one");
  return [id, parent](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    const RunResult& saver = evidence.run(parent);
    const auto& start = trace_of(run).start;
    const Trace& saved = trace_of(saver);
    if (run.is_probed() && run.steady && !made_planned_steps(run))
      verdict.findings.push_back(wrong_step_count(run));
    for (const Finding& finding : losses(evidence, id, saver)) verdict.findings.push_back(finding);
    State end;
    for (const State* state : saved_states(saved)) {
      for (const auto& [component, tree] : *state) end[component] = tree;
    }
    const bool comparable = start && shows_weights(&*start) &&
                            (saved.probe ? end.contains(Component::kWeights)
                                         : saved.end && one_sided(start->state, saved.end->state).empty());
    if (!comparable) {
      throw Unproven(
          unobserved(fmt::format("The start of run \"{}\" and the end of run \"{}\" must show the same "
                                 "components, the weights among them.",
                                 run.name(), saver.name())));
    }
    if (run.plan->ranks != saver.plan->ranks) {
      for (const Component each : {Component::kSchedule, Component::kRng, Component::kData}) end.erase(each);
    }
    note_limits(saved.start ? &*saved.start : nullptr, end, {}, {}, verdict);
  };
}

}  // namespace ckptcheck::expect
