#include <algorithm>

#include "harness/expect/continues_untraced.h"
#include "harness/expect/diagnose.h"
#include "harness/expect/expectations.h"
#include "harness/expect/explain.h"
#include "harness/expect/final_checkpoint.h"
#include "harness/explain/divergence_timeline.h"
#include "harness/run/run_checks.h"

namespace ckptcheck::expect {
namespace {

void add(Verdict& verdict, const Findings& findings) {
  verdict.findings.insert(verdict.findings.end(), findings.begin(), findings.end());
}

// The traces carry the verdict, so a checkpoint that cannot be compared only narrows it.
void check_checkpoint_too(const Evidence& evidence, const Chain& chain, const Control& control,
                          const Tolerance& tolerance, Verdict& verdict) {
  // A script that saves when it likes may not do so again. What it leaves on disk must still be the
  // control's.
  const auto saver =
      std::find_if(chain.rbegin(), chain.rend(), [](const RunResult* run) { return run->checkpoint; });
  const bool is_final = saver == chain.rbegin() || (saver != chain.rend() && (*saver)->was_ended());
  try {
    if (is_final && control.run().checkpoint && chain.back()->plan->stop == control.run().plan->stop)
      return require_same_final_checkpoint(evidence, **saver, control, tolerance, verdict);
  } catch (const Unproven& unproven) {
    if (unproven.finding.code != "unread_format") throw;
  }
  verdict.unobserved.emplace("checkpoint");
}

// A wrong count is the root cause if every step has as many updates. If steps can be skipped, it may be a
// result.
bool check_counts(const Chain& chain, Verdict& verdict) {
  for (std::size_t i = 0; i < chain.size(); ++i) {
    const RunResult& link = *chain[i];
    const Findings lost = i > 0 ? suspected_losses(link, *chain[i - 1]) : Findings{};
    const bool miscounts = !made_planned_steps(link) && link.steady;
    if (link.is_probed() ? !miscounts : lost.empty() && !miscounts) continue;
    if (link.is_probed() || lost.empty()) verdict.findings.push_back(wrong_step_count(link));
    add(verdict, lost);
    return false;
  }
  return true;
}

void continues_traced(const Evidence& evidence, const Chain& chain, const Control& control,
                      const Tolerance& tolerance, Verdict& verdict) {
  if (!check_counts(chain, verdict)) return;
  if (!made_planned_steps(control.run())) throw Unproven(wrong_step_count(control.run()));
  std::vector<HistoryCheck> checks = history_checks(chain, control, tolerance, evidence.trainer().ignore);
  if (const Findings findings = diagnose(checks); !findings.empty()) return add(verdict, findings);
  const HistoryCheck& first = checks.front();
  if (first.actual().steps.size() != first.expected().steps.size()) {
    RunResult last = *chain.back();
    last.due_updates = last.updates() + std::ssize(first.expected().steps) - std::ssize(first.actual().steps);
    throw Unproven(wrong_step_count(last));
  }
  for (HistoryCheck& check : checks) check.conclude(verdict);
  check_checkpoint_too(evidence, chain, control, tolerance, verdict);
}

// Other ranks draw other numbers and add in another order, so only the tensors at each cut can be exact.
void continues_resharded(const Evidence& evidence, const Chain& chain, const Control& control,
                         const Tolerance& tolerance, Verdict& verdict) {
  for (std::size_t i = 1; i < chain.size() && chain[i]->trace; ++i) {
    if (const Findings lost = lost_in_resharding(*chain[i], *chain[i - 1]); !lost.empty())
      return add(verdict, lost);
  }
  if (tolerance.is_bitwise()) {
    Finding finding =
        unobserved("With another number of ranks, a continuation is judged only under a tolerance.");
    finding.remedy = "State rtol and atol in the trainer file.";
    throw Unproven(finding);
  }
  continues_untraced(evidence, chain, control, tolerance, verdict);
}

}  // namespace

Check continues(const Node& table, Scope& scope) {
  const RunId run = scope.run(table.at("run"));
  const Node name = table.at("continues");
  const RunId whole = scope.control(name);
  if (!scope.spec(run).resume)
    table.at("run").fail("this run resumes nothing; compare unbroken runs with agrees_with");
  if (scope.spec(whole).resume) name.fail("the control must be an unbroken run");
  for (auto link = scope.spec(run).resume; link; link = scope.spec(*link).resume) {
    if (*link == whole) name.fail("the control must be a separate run, not the one that was stopped");
  }
  return [run, whole, also = table.texts_at("also"), stated = read_tolerance(table)](Evidence& evidence,
                                                                                     Verdict& verdict) {
    const Chain chain = evidence.chain(run);
    const Control control = evidence.control(whole);
    require_long_control(*chain.back(), control.run());
    const auto all = [&](const auto& test) { return std::all_of(chain.begin(), chain.end(), test); };
    const bool traced =
        control.run().trace && all([](const RunResult* each) { return each->trace.has_value(); });
    const bool resharded =
        !all([&](const RunResult* each) { return each->plan->ranks == control.run().plan->ranks; });
    const auto judge = resharded ? continues_resharded : traced ? continues_traced : continues_untraced;
    const std::size_t earlier = verdict.findings.size();
    try {
      judge(evidence, chain, control, evidence.tolerance(stated), verdict);
    } catch (const Unproven& unproven) {
      verdict.findings.push_back(unproven.finding);
    }
    const Findings found(verdict.findings.begin() + static_cast<std::ptrdiff_t>(earlier),
                         verdict.findings.end());
    if (status_of(found) < Status::kPass && verdict.divergence.is_null())
      verdict.divergence = course_of(chain, control, evidence.trainer().ignore, found);
    if (also.empty() || !found.empty()) return;
    if (chain.back()->plan->stop != control.run().plan->stop)
      throw Error("`also` needs both runs to stop at one step");
    require_same_kept_files(evidence, *chain.back(), control, also, evidence.tolerance(stated), verdict);
  };
}

}  // namespace ckptcheck::expect
