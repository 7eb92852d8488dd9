#include "harness/judge/divergence.h"

#include <algorithm>

namespace ckptcheck {
namespace {

void append(Divergences& to, const Divergences& more) { to.insert(to.end(), more.begin(), more.end()); }

Divergences compare_step(const Step& actual, const Step& expected, std::int64_t step,
                         const Tolerance& tolerance) {
  using enum Component;
  Divergences found = compare_states(actual.inputs, expected.inputs, step, Phase::kBatch);
  for (Divergence& each : found) {
    if (each.component == kSchedule || each.component == kOptimizer || each.component == kScaler)
      each.phase = Phase::kRate;
  }
  std::stable_sort(found.begin(), found.end(),
                   [](const Divergence& a, const Divergence& b) { return a.phase < b.phase; });

  Differences computed;
  if (actual.gradients && expected.gradients && tolerance.is_bitwise())
    computed = compare(*actual.gradients, *expected.gradients);
  const bool is_comparable = tolerance.is_bitwise() || !has_partial_loss(actual, expected);
  if (computed.empty() && actual.loss && expected.loss && is_comparable) {
    computed = compare({{"loss", Value(*actual.loss)}}, {{"loss", Value(*expected.loss)}}, tolerance);
  }
  if (!computed.empty()) found.push_back({step, Phase::kGradients, kGradients, computed});

  Divergences after =
      compare_states(actual.after.state, expected.after.state, step, Phase::kUpdate, tolerance);
  if (after.empty()) after = compare_counters(actual.after, expected.after, step, Phase::kUpdate);
  // The weights are computed from the optimizer's state, and an average or a score from the weights.
  const auto depth = [](const Divergence& each) {
    return each.component == kEma || each.component == kOther ? 2 : each.component == kWeights ? 1 : 0;
  };
  std::stable_sort(after.begin(), after.end(),
                   [&](const Divergence& a, const Divergence& b) { return depth(a) < depth(b); });
  append(found, after);
  return found;
}

}  // namespace

bool has_fewer_passes(const Step& actual, const Step& expected) {
  const auto earlier_inputs = [](const Step& step) {
    std::ptrdiff_t count = 0;
    for (const auto& [component, tree] : step.inputs) {
      for (const auto& [key, leaf] : tree) count += key.find(" (pass -") != std::string::npos ? 1 : 0;
    }
    return count;
  };
  return earlier_inputs(actual) < earlier_inputs(expected);
}

bool has_partial_loss(const Step& actual, const Step& expected) {
  return actual.window_was_open && has_fewer_passes(actual, expected);
}

bool is_compared(Component component, const Tolerance& tolerance) {
  using enum Component;
  return tolerance.is_bitwise() || component == kStep || component == kSchedule || component == kRng ||
         component == kData;
}

Divergences compare_states(const State& actual, const State& expected, std::int64_t step, Phase phase,
                           const Tolerance& tolerance) {
  Divergences found;
  for (const auto& [component, tree] : actual) {
    const auto other = expected.find(component);
    if (other == expected.end() || !is_compared(component, tolerance)) continue;
    Differences differences = compare(tree, other->second);
    if (!differences.empty()) found.push_back({step, phase, component, std::move(differences)});
  }
  return found;
}

Divergences compare_counters(const Moment& actual, const Moment& expected, std::int64_t step, Phase phase) {
  if (!actual.step || !expected.step || actual.step == expected.step) return {};
  return {{step, phase, Component::kStep,
           compare({{"step", Value(*actual.step)}}, {{"step", Value(*expected.step)}})}};
}

Words one_sided(const State& a, const State& b) {
  Words names;
  for (const std::string& name : component_names()) {
    const Component component = *component_named(name);
    if (a.contains(component) != b.contains(component)) names.push_back(name);
  }
  return names;
}

Divergences all_divergences(const History& actual, const History& expected, const Tolerance& tolerance) {
  Divergences found;
  if (actual.start != nullptr && expected.start != nullptr) {
    found = compare_states(actual.start->state, expected.start->state, 0, Phase::kStart);
  }
  const std::int64_t steps = std::min(std::ssize(actual.steps), std::ssize(expected.steps));
  for (std::int64_t i = 0; i < steps; ++i)
    append(found, compare_step(*actual.steps[i], *expected.steps[i], i + 1, tolerance));
  if (actual.end != nullptr && expected.end != nullptr && actual.steps.size() == expected.steps.size())
    append(found, compare_states(actual.end->state, expected.end->state, steps, Phase::kEnd, tolerance));
  return found;
}

Divergences earliest(Divergences found) {
  if (found.empty()) return found;
  std::erase_if(found,
                [first = found.front().moment()](const Divergence& each) { return each.moment() != first; });
  return found;
}

void drop_differences(Divergences& found, const DifferenceTest& test) {
  for (Divergence& each : found)
    std::erase_if(each.differences, [&](const Difference& difference) { return test(each, difference); });
  std::erase_if(found, [](const Divergence& each) { return each.differences.empty(); });
}

bool any_difference(const Divergences& found, const DifferenceTest& test) {
  return std::any_of(found.begin(), found.end(), [&](const Divergence& each) {
    return std::any_of(each.differences.begin(), each.differences.end(),
                       [&](const Difference& difference) { return test(each, difference); });
  });
}

}  // namespace ckptcheck
