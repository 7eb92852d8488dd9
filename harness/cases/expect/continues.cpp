#include <algorithm>

#include "harness/cases/expect/continues_untraced.h"
#include "harness/cases/expect/explain.h"
#include "harness/cases/expect/final_checkpoint.h"
#include "harness/cases/expect/history.h"
#include "harness/cases/expectations.h"
#include "harness/cases/run_checks.h"

namespace ckptcheck::expect {
namespace {

// The traces carry the verdict, so a checkpoint that cannot be compared only narrows it.
void check_checkpoint_too(Evidence& evidence, RunId run, RunId control, const Tolerance& tolerance,
                          Verdict& verdict) {
  const RunResult& last = evidence.run(run);
  const RunResult& whole = evidence.run(control);
  try {
    if (last.checkpoint && whole.checkpoint && last.plan->stop == whole.plan->stop) {
      return require_same_final_checkpoint(evidence, run, control, tolerance, verdict);
    }
  } catch (const Unproven& unproven) {
    if (unproven.finding.code != "unread_format") throw;
  }
  verdict.unobserved.emplace("checkpoint");
}

void continues_traced(Evidence& evidence, RunId run, RunId control, const Tolerance& tolerance,
                      Verdict& verdict) {
  const std::vector<const RunResult*> chain = evidence.chain(run);
  const RunResult& whole = evidence.run(control);
  // What was restored can be compared exactly even if the trainer does not repeat itself, so it comes first.
  for (std::size_t i = 1; i < chain.size(); ++i) {
    Findings lost;
    find_lost_state(*chain[i], *chain[i - 1], lost);
    verdict.findings.insert(verdict.findings.end(), lost.begin(), lost.end());
    if (!lost.empty()) return;
  }
  for (const RunResult* link : chain) {
    if (!made_planned_steps(*link)) throw Unproven(wrong_step_count(*link));
  }
  if (!made_planned_steps(whole)) throw Unproven(wrong_step_count(whole));

  HistoryCheck check(evidence, run, control, tolerance);
  const Divergences found = check.divergence();
  if (found.empty()) {
    check.conclude(verdict);
    return check_checkpoint_too(evidence, run, control, tolerance, verdict);
  }
  const Divergence& first = found.front();
  if (first.step <= chain.front()->plan->stop && first.phase != Phase::kEnd) {
    throw Unproven(
        differs_before_cut(*chain.front(), whole.name(), summarise(first.differences), first.step));
  }
  const auto culprit = std::find_if(chain.begin() + 1, chain.end() - 1,
                                    [&](const RunResult* link) { return first.step <= link->plan->stop; });
  for (const Divergence& each : found)
    verdict.findings.push_back(explain(each, (*culprit)->name(), whole.name()));
}

}  // namespace

Check continues(const Node& table, Scope& scope) {
  const RunId run = scope.run(table.at("run"));
  const Node name = table.at("continues");
  const RunId control = scope.run(name);
  if (!scope.spec(run).resume)
    table.at("run").fail("this run resumes nothing; compare unbroken runs with agrees_with");
  if (scope.spec(control).resume) name.fail("the control must be an unbroken run");
  for (auto link = scope.spec(run).resume; link; link = scope.spec(*link).resume) {
    if (*link == control) name.fail("the control must be a separate run, not the one that was stopped");
  }
  return [run, control, tolerance = read_tolerance(table)](Evidence& evidence, Verdict& verdict) {
    require_long_control(evidence.run(run), evidence.run(control));
    std::vector<const RunResult*> runs = evidence.chain(run);
    runs.push_back(&evidence.run(control));
    const bool traced =
        std::all_of(runs.begin(), runs.end(), [](const RunResult* each) { return each->trace.has_value(); });
    (traced ? continues_traced : continues_untraced)(evidence, run, control, tolerance, verdict);
  };
}

}  // namespace ckptcheck::expect
