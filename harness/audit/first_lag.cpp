#include "harness/audit/first_lag.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace ckptcheck::audit {
namespace {

using enum Component;

// A scaler that is not saved skips about this many steps while it looks for its scale.
constexpr double kEarlySkips = 16;

bool has_count(const Snapshot& snapshot, Component component, double count) {
  return std::ranges::any_of(snapshot.counters, [&](const auto& each) {
    return each.second.component == component && static_cast<double>(each.second.count) == count;
  });
}

// As under accumulation, or for a scheduler that counts epochs. Each epoch may end with a short accumulation.
bool counts_every_nth_step(const Snapshot& snapshot, const Counter& counter, double step) {
  const auto count = static_cast<double>(counter.count);
  if (counter.component == kOptimizer && has_count(snapshot, kSchedule, step)) return false;
  if (counter.component == kSchedule &&
      (std::abs(count - snapshot.epoch.value_or(-2)) <= 1 || has_count(snapshot, kOptimizer, count)))
    return true;
  const double slack = 1 + count / 100 + (counter.component == kOptimizer ? snapshot.epoch.value_or(0) : 0);
  return std::ranges::any_of(std::array{std::floor(step / count), std::ceil(step / count)},
                             [&](double nth) { return nth >= 2 && std::abs(step / nth - count) <= slack; });
}

bool can_be_judged(const Snapshot& snapshot, const Counter& counter) {
  return counter.component != kEma && counter.count > 0 && counter.is_count_of_most() &&
         (counter.component != kOptimizer || has_one_optimizer(snapshot));
}

Sign suspect(const Counter& counter, std::size_t index, const std::string& key, const std::string& when) {
  const Component component = counter.component;
  return {fmt::format("{}_reset", owner_of(component)),
          component,
          index > 0 ? std::optional(index - 1) : std::nullopt,
          index,
          fmt::format("the {}'s count fell behind: it is {} at {}", owner_of(component), counter.count, when),
          fmt::format("Skipped steps would look the same, and so would {} that starts late by design.",
                      component == kOptimizer ? "an optimizer" : "a scheduler"),
          key};
}

}  // namespace

bool has_one_optimizer(const Snapshot& snapshot) {
  std::set<std::int64_t> counts;
  for (const auto& [key, counter] : snapshot.counters) {
    if (counter.component == kOptimizer) counts.insert(counter.count);
  }
  return counts.size() == 1;
}

const char* owner_of(Component component) {
  return component == kOptimizer ? "optimizer" : component == kSchedule ? "scheduler" : "ema";
}

std::optional<Sign> first_lag(const Snapshot& snapshot, std::size_t index, double step,
                              const std::string& key, const Sequel& sequel) {
  const Counter& counter = snapshot.counters.at(key);
  const Component component = counter.component;
  const bool keeps_pace = sequel.steps_in_pace > 0;
  // Parameters that take turns each lag behind the step.
  if (!can_be_judged(snapshot, counter) || (counter.behind > 0 && !keeps_pace)) return std::nullopt;
  const double lag = step - static_cast<double>(counter.count);
  Sign sign = suspect(counter, index, key, fmt::format("step {}", step));
  if (lag < -1 && component == kOptimizer && (keeps_pace || counter.pace != Pace::kUnknown)) {
    return Sign{"step_reset",
                kStep,
                sign.before,
                index,
                fmt::format("the step counter started again: it is {} after {} updates", step, counter.count),
                "The run may have taken over another run's optimizer on purpose.",
                key,
                true};
  }
  const double skipped = skippable_steps(nullptr, snapshot, step);
  if (counter.pace == Pace::kExact && counter.behind == 0) {
    sign.doubt.clear();
    return lag > skipped ? std::optional(sign) : std::nullopt;
  }
  if (counter.calls && !keeps_pace) {
    sign.seen += fmt::format(", after {} calls", *counter.calls);
    return *counter.calls - counter.count > 1 ? std::optional(sign) : std::nullopt;
  }
  if (lag <= std::max(skipped, 2.0)) return std::nullopt;
  if (!keeps_pace && counter.pace == Pace::kUnknown &&
      (sequel.exists || counts_every_nth_step(snapshot, counter, step)))
    return std::nullopt;
  const bool began_at_a_save = keeps_pace && std::fmod(lag, sequel.steps_in_pace) == 0;
  if (began_at_a_save && component == kOptimizer && has_count(snapshot, kSchedule, step) &&
      counter.count > 1 && lag >= 4)
    sign.doubt.clear();
  const bool is_large = lag > kEarlySkips + step / 100 || (!keeps_pace && lag >= step / 4);
  return began_at_a_save || is_large ? std::optional(sign) : std::nullopt;
}

std::optional<Sign> first_lag_in_epochs(const Snapshot& snapshot, std::size_t index, const std::string& key,
                                        double rate) {
  constexpr double kLongestWarmUp = 10;  // epochs, after which many scripts first step their scheduler
  const Counter& counter = snapshot.counters.at(key);
  const double epoch = snapshot.epoch.value_or(0);
  const double counted = static_cast<double>(counter.count) / rate;
  // A script may save the number of its next epoch.
  const double usual_lag = 1 + (counter.component == kSchedule ? kLongestWarmUp : 0);
  if (!can_be_judged(snapshot, counter) || !nearly_equal(counted, std::round(counted)) ||
      epoch - counted <= usual_lag)
    return std::nullopt;
  return suspect(counter, index, key, fmt::format("epoch {}, and gains {} in each", epoch, rate));
}

}  // namespace ckptcheck::audit
