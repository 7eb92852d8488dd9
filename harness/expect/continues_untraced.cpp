#include "harness/expect/continues_untraced.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/compare/component.h"
#include "harness/expect/explain.h"
#include "harness/expect/final_checkpoint.h"

namespace ckptcheck::expect {
namespace {

Losses within(Losses losses, const RunPlan& plan) {
  std::erase_if(losses,
                [&](const LoggedLoss& each) { return each.step <= plan.start || each.step > plan.stop; });
  return losses;
}

void require_remaining_steps(const RunResult& run, const RunResult& control) {
  const std::set<std::int64_t> logged = steps_of(run.metrics);
  const std::set<std::int64_t> due = steps_of(within(control.metrics, *run.plan));
  // A script may log the step that it stops at, or its loss on loading, where an unbroken run logs nothing.
  const bool strays = !logged.empty() && (*logged.begin() < run.plan->start ||
                                          (*logged.rbegin() > run.plan->stop && !run.was_ended()));
  const bool repeats_cut = logged.contains(run.plan->start) && !steps_of(control.metrics).contains(0);
  if (!strays && !repeats_cut && std::includes(logged.begin(), logged.end(), due.begin(), due.end())) return;
  throw Unproven({.code = "wrong_step_count",
                  .message = fmt::format(
                      "Run \"{}\" resumed after step {} and logged {}; the unbroken run logged {} there.",
                      run.name(), run.plan->start, span_of(logged), span_of(due)),
                  .why = std::string(harm_of_losing(Component::kStep)),
                  .remedy = std::string(remedy_for_losing(Component::kStep)),
                  .step = run.plan->start,
                  .component = Component::kStep});
}

void require_same_losses(const RunResult& run, const Control& control, const Tolerance& tolerance) {
  const RunResult& whole = control.run();
  const auto gap = first_gap(within(run.metrics, *run.plan), whole.metrics, tolerance);
  if (!gap) return;
  const auto& [step, differences] = *gap;
  if (const auto noise = first_gap(control.again().metrics, whole.metrics, tolerance);
      noise && noise->first <= step) {
    throw Unproven(not_reproducible(whole.name(), summarise(noise->second), noise->first));
  }
  if (!run.spec().resume) throw Unproven(differs_before_cut(run, whole.name(), summarise(differences), step));
  throw Unproven(
      {.code = "diverged",
       .message = fmt::format("Run \"{}\" resumed after step {} and parts from run \"{}\" at step {}: {}.",
                              run.name(), run.plan->start, whole.name(), step, summarise(differences)),
       .why = "The resumed run is not the run that was stopped. The loss is a late witness, and cannot say "
              "what was lost.",
       .remedy =
           "If it parts at the first step after the cut, check the weights, the random state and the data "
           "position; if later, the optimizer and the schedule." +
           std::string(run.trace ? "" : " A trace would name the cause."),
       .facts = facts_of(differences),
       .step = step,
       .key = "loss",
       .component = Component::kOther});
}

// By the names of the keys, since there is no trace to say what is what.
void note_unchanged(const Tree& at_cut, const Tree& at_end, Verdict& verdict) {
  std::set<Component> still;
  for (const auto& [key, leaf] : at_end) still.insert(component_of_key(key));
  for (const Difference& each : compare(at_cut, at_end)) still.erase(component_of_key(each.key));
  for (const Component component : still) verdict.unchanged.emplace(name_of(component));
}

}  // namespace

std::optional<std::pair<std::int64_t, Differences>> first_gap(const Losses& actual, const Losses& expected,
                                                              const Tolerance& tolerance) {
  std::map<std::int64_t, std::array<std::vector<double>, 2>> by_step;
  for (const LoggedLoss& each : actual) by_step[each.step][0].push_back(each.loss);
  for (const LoggedLoss& each : expected) by_step[each.step][1].push_back(each.loss);
  for (const auto& [step, sides] : by_step) {
    for (std::size_t i = 0; i < std::min(sides[0].size(), sides[1].size()); ++i) {
      Differences gap = compare({{"loss", Value(sides[0][i])}}, {{"loss", Value(sides[1][i])}}, tolerance);
      if (!gap.empty()) return std::pair(step, std::move(gap));
    }
  }
  return std::nullopt;
}

void continues_untraced(const Evidence& evidence, const Chain& chain, const Control& control,
                        const Tolerance& tolerance, Verdict& verdict) {
  const RunResult& whole = control.run();
  const RunResult& last = *chain.back();
  verdict.unobserved.insert({"rng", "data", "schedule", "gradients"});
  // A script that retrains from step 0 logs the steps before the cut again, but only if it logs them at all.
  if (whole.metrics.empty() || whole.metrics.front().step > chain.front()->plan->stop) {
    throw Unproven(unobserved(
        fmt::format("Run \"{}\" wrote no trace, and no loss is logged in a metrics file before the cut, so "
                    "its updates cannot be counted.",
                    last.name())));
  }
  for (const RunResult* link : chain) {
    if (link->spec().resume) require_remaining_steps(*link, whole);
    require_same_losses(*link, control, tolerance);
  }
  for (const LoggedLoss& each : whole.metrics) {
    if (!std::isfinite(each.loss)) throw Unproven(not_finite(whole.name(), each.step));
  }
  if (last.plan->stop != whole.plan->stop) {
    throw Unproven(unobserved(
        fmt::format("The losses of run \"{}\" agree, but without a trace the control's state at step {} "
                    "is not known.",
                    last.name(), last.plan->stop)));
  }
  if (!last.checkpoint && chain[chain.size() - 2]->was_ended() && last.plan->steps() > 0) {
    throw Unproven(
        skipped(fmt::format("The losses agree, but the script saves nothing after step {} to compare.",
                            last.plan->start),
                "Have it save at its end too, or make total a multiple of its interval."));
  }
  try {
    require_same_final_checkpoint(evidence, last, control, tolerance, verdict);
  } catch (Unproven& unproven) {
    if (unproven.finding.status == Status::kInconclusive) {
      unproven.finding.message.insert(
          0, "Every logged loss agrees, but the final state could not be compared. ");
    }
    throw;
  }
  note_unchanged(evidence.checkpoint_tree(*chain.front()), evidence.checkpoint_tree(whole), verdict);
  verdict.unobserved.erase("updates");
}

}  // namespace ckptcheck::expect
