#include "harness/run/actual_cut.h"

#include <algorithm>

#include "harness/judge/divergence.h"

namespace ckptcheck {
namespace {

void trim(RunResult& run, std::int64_t updates) {
  const auto trim_one = [&](Trace& trace) {
    if (std::ssize(trace.steps) > updates) trace.steps.resize(updates);
    if (!trace.probe && !trace.steps.empty()) trace.end = trace.steps.back().after;
  };
  trim_one(*run.trace);
  std::for_each(run.other_ranks.begin(), run.other_ranks.end(), trim_one);
  run.due_updates = run.updates();
}

// The last update after which the weights were those that the resumed run started with.
std::optional<std::int64_t> update_with_weights(const Trace& ended, const Trace& resumed) {
  for (std::int64_t updates = std::ssize(ended.steps); resumed.start && updates > 0; --updates) {
    const State& after = ended.steps[updates - 1].after.state;
    const auto weights = after.find(Component::kWeights);
    if (weights == after.end() || weights->second.empty()) continue;
    const bool same = std::all_of(weights->second.begin(), weights->second.end(), [&](const auto& entry) {
      const Value* started = value_in(resumed.start->state, Component::kWeights, entry.first);
      return started != nullptr && *started == std::get<Value>(entry.second);
    });
    if (same) return updates;
  }
  return std::nullopt;
}

std::optional<std::int64_t> step_logged_before(const RunResult& ended, const RunResult& resumed) {
  std::optional<std::int64_t> last;
  for (const LoggedLoss& each : ended.metrics) {
    if (!resumed.metrics.empty() && each.step > ended.plan->start && each.step < resumed.metrics.front().step)
      last = each.step;
  }
  return last;
}

}  // namespace

void trim_to_step(RunResult& run, std::int64_t step) {
  if (!run.trace) return;
  run.trace->end.reset();
  for (Trace& rank : run.other_ranks) rank.end.reset();
  trim(run, run.updates() * (step - run.plan->start) / run.plan->steps());
}

std::optional<std::int64_t> trim_to_actual_cut(RunResult& ended, const RunResult& resumed,
                                               bool saves_to_one_path) {
  const RunPlan& plan = *ended.plan;
  const std::optional<std::int64_t> named = ended.saved->step;
  const auto matched =
      ended.trace && resumed.trace ? update_with_weights(*ended.trace, *resumed.trace) : std::nullopt;
  if (ended.is_probed()) {
    const std::int64_t updates = ended.updates();
    if (!matched || updates == 0 || *matched == updates) return std::nullopt;
    const std::int64_t step = plan.start + (*matched * plan.steps() + updates - 1) / updates;
    if (!saves_to_one_path && named != step) return std::nullopt;
    trim(ended, *matched);
    return step;
  }
  std::optional<std::int64_t> step = matched ? plan.start + *matched : step_logged_before(ended, resumed);
  if (named || (!saves_to_one_path && step < ended.step_at_save)) step.reset();
  if (ended.trace) trim(ended, step.value_or(plan.stop) - plan.start);
  return step;
}

}  // namespace ckptcheck
