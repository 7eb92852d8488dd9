// Holds the counts of optimizers, schedulers and EMAs against the run's own step.
#include <algorithm>
#include <cmath>

#include "harness/audit/first_lag.h"
#include "harness/audit/rules.h"

namespace ckptcheck::audit {
namespace {

using enum Component;

struct Sample {
  std::size_t index;
  const Snapshot* snapshot;
  const Counter* counter;
  double time, count;
};

class Track {
 public:
  Track(const History& history, const Clock& clock, std::string key)
      : clock_(clock), logged_rates_(history.learning_rates), key_(std::move(key)) {
    for (std::size_t i = 0; i < history.snapshots.size(); ++i) {
      const Snapshot& snapshot = history.snapshots[i];
      if (const auto found = snapshot.counters.find(key_); found != snapshot.counters.end())
        samples_.push_back(
            {i, &snapshot, &found->second, clock.times[i], static_cast<double>(found->second.count)});
    }
    component_ = samples_[0].counter->component;
    if (clock.unit != Clock::Unit::kSave) choose_rate();
  }

  Signs signs() const {
    Signs resets, signs;
    std::vector<double> origins{0};
    for (std::size_t i = 1; i < samples_.size(); ++i) {
      if (auto other = lost_steps(i)) {
        signs.push_back(*other);
      } else if (auto sign = reset(i)) {
        resets.push_back(*sign);
        origins.push_back(rate_ > 0 ? samples_[i].time - samples_[i].count / rate_ : samples_[i - 1].time);
      }
    }
    if (resets.size() > 1 && is_periodic(origins) && samples_[0].counter->pace != Pace::kExact) {
      resets.resize(1);
      resets[0].doubt =
          "It starts again at even intervals, as it would if the script made a new one for each cycle.";
    }
    if (auto sign = signs.empty() ? lag_of_the_first() : std::nullopt) signs.push_back(*sign);
    signs.insert(signs.end(), resets.begin(), resets.end());
    return signs;
  }

 private:
  std::optional<Sign> lag_of_the_first() const {
    const Sample& first = samples_[0];
    const bool keeps_pace = samples_.size() > 1 && nearly_equal(rate_before(1), rate_);
    if (clock_.unit == Clock::Unit::kEpoch && keeps_pace && rate_ > 0)
      return first_lag_in_epochs(*first.snapshot, first.index, key_, rate_);
    if (clock_.unit != Clock::Unit::kStep) return std::nullopt;
    const bool is_in_step = samples_.size() > 1 && rate_before(1) == 1;
    return first_lag(*first.snapshot, first.index, first.time, key_,
                     {samples_.size() > 1, is_in_step ? samples_[1].time - first.time : 0});
  }

  static bool is_periodic(const std::vector<double>& origins) {
    for (std::size_t i = 2; i < origins.size(); ++i) {
      if (std::abs(origins[i] - origins[i - 1] - origins[1]) > 1) return false;
    }
    return true;
  }

  // A script may count its steps and epochs from 0 or from 1.
  static bool is_on_line(const Sample& sample, double rate) {
    return nearly_equal(sample.count, rate * sample.time) ||
           nearly_equal(sample.count, rate * (sample.time + 1));
  }
  double rate_before(std::size_t i) const {
    return (samples_[i].count - samples_[i - 1].count) / (samples_[i].time - samples_[i - 1].time);
  }
  bool counts_steps() const { return clock_.unit == Clock::Unit::kStep && rate_ == 1; }

  // The updates for each step or epoch that most intervals show. Accumulation and ranks make it any number.
  void choose_rate() {
    std::vector<double> rates;
    for (std::size_t i = 1; i < samples_.size(); ++i) rates.push_back(rate_before(i));
    std::vector<double> candidates = rates;
    const Sample& first = samples_[0];
    if (first.time > 0) candidates.push_back(first.count / first.time);
    candidates.push_back(first.count / (first.time + 1));
    std::tuple<int, bool, bool, bool> best;
    for (const double rate : candidates) {
      const bool fits_first = is_on_line(first, rate);
      const auto votes = static_cast<int>(std::ranges::count_if(
                             rates, [&](double each) { return nearly_equal(each, rate); })) +
                         (fits_first ? 1 : 0);
      const std::tuple rank(votes, rate == 1, fits_first, rate == std::round(rate));
      if (rate <= 0 || rank <= best) continue;
      best = rank;
      rate_ = rate;
      votes_ = votes;
    }
    if (first.counter->pace == Pace::kExact && clock_.unit == Clock::Unit::kStep) rate_ = 1;
  }

  Sign sign(std::string code, Component component, std::optional<std::size_t> before, const Sample& after,
            std::string seen) const {
    return {std::move(code), component, before, after.index, std::move(seen), "", key_};
  }

  std::string change_between(const Sample& a, const Sample& b) const {
    std::string text =
        fmt::format("the {}'s count went from {} to {}", owner_of(component_), a.count, b.count);
    if (a.snapshot->step && b.snapshot->step)
      return text + fmt::format(" while the step went from {} to {}", *a.snapshot->step, *b.snapshot->step);
    return clock_.unit == Clock::Unit::kEpoch
               ? text + fmt::format(" while the epoch went from {} to {}", a.time, b.time)
               : text + " while training went on";
  }

  // Whether it is as far behind as a count that began again since `a` would be.
  bool lags(const Sample& a, const Sample& b) const {
    if (rate_ == 0) return false;
    const double fresh = rate_ * (b.time - a.time);
    const double missed = a.count + fresh - b.count;
    const double skipped = skippable_steps(a.snapshot, *b.snapshot, fresh);
    if (b.counter->pace == Pace::kExact && b.counter->behind == 0) return missed > skipped;
    const double rounding = rate_ == std::round(rate_) && clock_.unit == Clock::Unit::kEpoch ? 0 : 1;
    return is_on_line(a, rate_) && b.count <= fresh * (1 + 1e-9) && missed > skipped + rounding &&
           b.counter->is_count_of_most();
  }

  // One of two optimizers may rest, and a scheduler may serve only the warm-up.
  bool rests(std::size_t i, bool has_updated) const {
    const Sample& a = samples_[i - 1];
    const Sample& b = samples_[i];
    if (component_ == kOptimizer) return b.count == a.count && !has_updated;
    if (b.counter->pace == Pace::kExact || i + 1 == samples_.size() || samples_[i + 1].count != b.count)
      return false;
    return component_ != kSchedule || !seems_to_run_again(a, b);
  }

  // A scheduler that is lost in each job ends each of them at one count and at one learning rate.
  bool seems_to_run_again(const Sample& a, const Sample& b) const {
    const std::optional<double>& rate = a.snapshot->learning_rate;
    if (a.count != b.count || !rate || rate != b.snapshot->learning_rate) return false;
    const auto is_another = [&](double other) { return std::abs(other - *rate) > 0.01 * *rate; };
    return is_another(a.snapshot->initial_learning_rate.value_or(*rate)) ||
           std::ranges::any_of(logged_rates_, [&](const LoggedLoss& row) {
             const auto step = static_cast<double>(row.step);
             return counts_steps() && step > a.time + 1 && step < b.time && is_another(row.loss);
           });
  }

  std::optional<Sign> reset(std::size_t i) const {
    const Sample& a = samples_[i - 1];
    const Sample& b = samples_[i];
    const Sample* next = i + 1 < samples_.size() ? &samples_[i + 1] : nullptr;
    const bool is_exact = b.counter->pace == Pace::kExact;
    const bool has_updated =
        component_ == kOptimizer && !nearly_equal(a.counter->moments, b.counter->moments);
    const bool is_certain = b.count < a.count || (b.count == a.count && a.count > 0 && has_updated &&
                                                  b.counter->total <= a.counter->total &&
                                                  a.counter->parameters == b.counter->parameters);
    if (!is_certain && (!lags(a, b) || rests(i, has_updated))) return std::nullopt;
    Sign result = sign(fmt::format("{}_reset", owner_of(component_)), component_, restart_point(a, b), b,
                       change_between(a, b));
    if (!is_exact) result.doubt = doubt_of_reset(a, b);
    if (!is_exact && !is_certain && result.doubt.empty()) {
      const bool began_at_a_save = nearly_equal(b.count, rate_ * (b.time - clock_.times[*result.before]));
      const bool may_have_ended = component_ == kSchedule && next == nullptr && b.snapshot->learning_rate &&
                                  b.snapshot->learning_rate == b.snapshot->initial_learning_rate;
      if (!began_at_a_save || may_have_ended ||
          (next != nullptr && !nearly_equal(rate_before(i + 1), rate_))) {
        result.doubt =
            "Skipped steps, a change of accumulation or a schedule that has ended would look the same.";
        result.needs_only_a_restart = began_at_a_save && !may_have_ended && next == nullptr;
      }
    }
    return result;
  }

  std::string doubt_of_reset(const Sample& a, const Sample& b) const {
    if (b.counter->parameters > a.counter->parameters)
      return "It has more parameters than before, so the script may have made a new one when it unfroze "
             "them.";
    if (b.counter->settings != a.counter->settings)
      return "Its settings changed too, so the script may have begun a new phase.";
    const bool has_other_rate = std::ranges::any_of(samples_, [&](const Sample& each) {
      return each.index < b.index && each.count == b.count &&
             each.snapshot->learning_rate != b.snapshot->learning_rate;
    });
    return b.counter->is_lambda && has_other_rate
               ? "The learning rate is not what it was at that count before, so the script may have rebuilt "
                 "the scheduler with an offset."
               : "";
  }

  // The checkpoint that was resumed may itself lack this counter.
  std::size_t restart_point(const Sample& a, const Sample& b) const {
    std::size_t index = b.index - 1;
    while (index > a.index && !nearly_equal(b.count, rate_ * (b.time - clock_.times[index]))) --index;
    return index;
  }

  // More updates than steps: the step counter went back, and the optimizer did not.
  std::optional<Sign> lost_steps(std::size_t i) const {
    const Sample& a = samples_[i - 1];
    const Sample& b = samples_[i];
    if (component_ == kEma || clock_.unit == Clock::Unit::kSave || !has_one_optimizer(*b.snapshot))
      return std::nullopt;
    const double span = b.time - a.time;
    if (clock_.unit == Clock::Unit::kStep && b.count < a.count && a.count > a.time + 1 && is_on_line(b, 1) &&
        !nearly_equal(b.count, a.count / a.time * span)) {
      return sign("step_reset", kStep, a.index, b,
                  fmt::format("the step counter started again: the first has step {} after {} updates, and "
                              "the second has step {} after {}",
                              a.time, a.count, b.time, b.count));
    }
    const double surplus = rate_ > 0 ? (b.count - a.count) / rate_ - span : 0;
    if (component_ != kOptimizer || surplus < 1 || surplus != std::round(surplus)) return std::nullopt;
    const bool is_steps = counts_steps() && (is_on_line(a, 1) || votes_ > 1);
    if (!is_steps && (clock_.unit != Clock::Unit::kEpoch || votes_ < 2)) return std::nullopt;
    // final.pt may count from 1 where the others count from 0.
    if (surplus == 1 && a.snapshot->series != b.snapshot->series) return std::nullopt;
    Sign result =
        sign("steps_repeated", kStep, a.index, b,
             fmt::format("{} ran twice: {}", counted(std::llround(surplus), is_steps ? "step" : "epoch"),
                         change_between(a, b)));
    if (!is_steps && (i + 1 == samples_.size() || !nearly_equal(rate_before(i + 1), rate_)))
      result.doubt = "A smaller batch or more data would look the same.";
    return result;
  }

  const Clock& clock_;
  const std::vector<LoggedLoss>& logged_rates_;
  std::string key_;
  std::vector<Sample> samples_;
  Component component_;
  double rate_ = 0;  // 0 if it is unknown
  int votes_ = 0;
};

// Accelerate saves no step, and then the optimizer's count is the only clock for the scheduler.
std::optional<Clock> optimizers_clock(const History& history) {
  Clock clock{Clock::Unit::kStep};
  for (const Snapshot& snapshot : history.snapshots) {
    const auto found = std::ranges::find(snapshot.counters, kOptimizer,
                                         [](const auto& each) { return each.second.component; });
    if (found == snapshot.counters.end()) return std::nullopt;
    const auto count = static_cast<double>(found->second.count);
    if (!clock.times.empty() && count <= clock.times.back()) return std::nullopt;
    clock.times.push_back(count);
  }
  return clock;
}

}  // namespace

Signs counter_signs(const History& history, const Clock& clock) {
  std::map<std::string, Component> keys;
  for (const Snapshot& snapshot : history.snapshots) {
    for (const auto& [key, counter] : snapshot.counters) keys[key] = counter.component;
  }
  const std::optional<Clock> updates =
      clock.unit == Clock::Unit::kSave ? optimizers_clock(history) : std::nullopt;
  Signs signs;
  for (const auto& [key, component] : keys) {
    for (Sign& sign : Track(history, updates && component == kSchedule ? *updates : clock, key).signs())
      signs.push_back(std::move(sign));
  }
  return signs;
}

}  // namespace ckptcheck::audit
