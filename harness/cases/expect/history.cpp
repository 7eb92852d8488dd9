#include "harness/cases/expect/history.h"

#include <cmath>

#include "harness/cases/expect/explain.h"
#include "harness/cases/run_checks.h"

namespace ckptcheck {
namespace {

// The chain's first `steps` steps, and the state after them.
History history_of(const std::vector<const RunResult*>& chain, std::int64_t steps) {
  History history;
  if (const auto& start = chain.front()->trace->start) history.start = &*start;
  for (const RunResult* run : chain) {
    for (const Step& step : run->trace->steps) history.steps.push_back(&step);
  }
  if (std::ssize(history.steps) > steps) {
    history.steps.resize(steps);
    history.end = steps > 0 ? &history.steps.back()->after : history.start;
  } else if (const auto& end = chain.back()->trace->end) {
    history.end = &*end;
  }
  return history;
}

}  // namespace

bool shows_weights(const Moment* moment) {
  return moment != nullptr && moment->state.contains(Component::kWeights) &&
         !moment->state.at(Component::kWeights).empty();
}

void note_limits(const Moment* start, const State& end, std::set<Component> seen, const Tolerance& tolerance,
                 Verdict& verdict) {
  for (const auto& [component, tree] : end) {
    seen.insert(component);
    if (!is_compared(component, tolerance)) verdict.unobserved.emplace(name_of(component));
    if (start != nullptr && start->state.contains(component) &&
        compare(start->state.at(component), tree).empty()) {
      verdict.unchanged.emplace(name_of(component));
    }
  }
  using enum Component;
  for (const Component component : {kWeights, kOptimizer, kSchedule, kRng, kData}) {
    if (!seen.contains(component)) verdict.unobserved.emplace(name_of(component));
  }
}

void require_long_control(const RunResult& run, const RunResult& control) {
  if (control.plan->stop >= run.plan->stop) return;
  throw Error("the run \"{}\" stops at step {}, so it cannot judge \"{}\" up to step {}", control.name(),
              control.plan->stop, run.name(), run.plan->stop);
}

HistoryCheck::HistoryCheck(Evidence& evidence, RunId run, RunId control, const Tolerance& tolerance)
    : evidence_(evidence),
      run_(run),
      control_(control),
      tolerance_(tolerance),
      actual_(history_of(evidence.chain(run), evidence.run(run).plan->stop)),
      expected_(history_of(evidence.chain(control), evidence.run(run).plan->stop)) {}

Divergences HistoryCheck::divergence() {
  Divergences found = first_divergence(actual_, expected_, tolerance_);
  if (found.empty()) return found;
  std::vector<const RunResult*> again = evidence_.chain(control_);
  again.back() = &evidence_.repeat(control_);
  const std::string& name = again.back()->name();
  trace_of(*again.back());
  if (!made_planned_steps(*again.back()))
    throw Unproven(not_reproducible(name, "they make different numbers of updates", 0));
  const Divergences noise =
      first_divergence(history_of(again, std::ssize(expected_.steps)), expected_, tolerance_);
  const auto moment = [](const Divergences& at) { return std::pair(at.front().step, at.front().phase); };
  if (!noise.empty() && moment(noise) <= moment(found)) {
    throw Unproven(not_reproducible(name, summarise(noise.front().differences), noise.front().step));
  }
  return found;
}

void HistoryCheck::conclude(Verdict& verdict) const {
  const std::string both =
      fmt::format("runs \"{}\" and \"{}\"", evidence_.run(run_).name(), evidence_.run(control_).name());
  const auto unproven = [&](const std::string& what) {
    return Unproven(unobserved(fmt::format("The traces of {} {}.", both, what)));
  };
  std::set<Component> seen;
  for (std::size_t i = 0; i < actual_.steps.size(); ++i) {
    const Step& step = *actual_.steps[i];
    const Step& other = *expected_.steps[i];
    Words lone = one_sided(step.inputs, other.inputs);
    if (step.loss.has_value() != other.loss.has_value()) lone.emplace_back("loss");
    if (!lone.empty()) throw unproven(fmt::format("do not both show {} at step {}", join(lone), i + 1));
    if (!step.loss && !tolerance_.is_bitwise())
      throw unproven("have no losses, which is all that a tolerance can judge");
    if (step.loss && !std::isfinite(*step.loss))
      throw Unproven(not_finite(evidence_.run(control_).name(), static_cast<std::int64_t>(i) + 1));
    for (const auto& [component, tree] : step.inputs) seen.insert(component);
  }
  if (!shows_weights(actual_.end) || !shows_weights(expected_.end))
    throw unproven("do not both show the weights at the end");
  const State& end = expected_.end->state;
  if (const Words lone = one_sided(actual_.end->state, end); !lone.empty()) {
    throw unproven(fmt::format("do not both show {} at the end", join(lone)));
  }
  note_limits(expected_.start, end, seen, tolerance_, verdict);
}

}  // namespace ckptcheck
