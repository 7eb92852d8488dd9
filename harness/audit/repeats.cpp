// State that should never come back: an RNG's, and the weights.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "harness/audit/rules.h"

namespace ckptcheck::audit {
namespace {

struct Sample {
  std::size_t index;
  double time;
  std::optional<double> epoch;
  std::string state;
};

using Samples = std::vector<Sample>;

bool is_multiple(double length, double period) {
  return nearly_equal(length / period, std::round(length / period));
}

// Whether the state depends only on the place in a cycle of this length.
bool has_period(const Samples& samples, double period) {
  for (std::size_t i = 0; i < samples.size(); ++i) {
    for (std::size_t j = i + 1; j < samples.size(); ++j) {
      if (!is_multiple(samples[j].time - samples[i].time, period)) continue;
      if (samples[i].state != samples[j].state) return false;
      break;
    }
  }
  return true;
}

class Generator {
 public:
  Generator(const History& history, const Clock& clock, std::string key)
      : history_(history), clock_(clock), key_(std::move(key)) {
    for (std::size_t i = 0; i < history.snapshots.size(); ++i) {
      const Snapshot& snapshot = history.snapshots[i];
      if (const auto found = snapshot.generators.find(key_); found != snapshot.generators.end())
        samples_.push_back({i, clock.times[i], snapshot.epoch, found->second});
    }
  }

  Signs signs() const {
    Signs signs;
    std::map<std::string, std::size_t> first_seen;
    std::optional<double> replayed_by;  // once a run replays, each further checkpoint repeats one too
    for (std::size_t i = 0; i < samples_.size(); ++i) {
      const auto [earlier, is_new] = first_seen.emplace(samples_[i].state, i);
      if (is_new) continue;
      const double shift = samples_[i].time - samples_[earlier->second].time;
      if (shift == replayed_by) continue;
      const auto sign =
          samples_[i - 1].state == samples_[i].state ? standstill(i) : comeback(earlier->second, i);
      if (!sign && samples_[i - 1].state != samples_[i].state) break;  // it is seeded again by design
      if (!sign) continue;
      replayed_by = shift;
      signs.push_back(*sign);
      if (!sign->doubt.empty()) break;
    }
    const std::vector<std::size_t> back = setbacks();
    if (first_seen.size() == samples_.size() && (back.size() == 1 || are_rare_and_uneven(back))) {
      signs.push_back(rewind(back[0]));
      signs.back().needs_only_a_restart = back.size() == 1;
    }
    return signs;
  }

 private:
  const Draws* draws_at(std::size_t i) const {
    const auto& draws = history_.snapshots[samples_[i].index].draws;
    const auto found = draws.find(key_);
    return found != draws.end() ? &found->second : nullptr;
  }

  // The samples that are nearer to their seed than the one before.
  std::vector<std::size_t> setbacks() const {
    std::vector<std::size_t> found;
    for (std::size_t i = 1; i < samples_.size(); ++i) {
      const Draws* before = draws_at(i - 1);
      const Draws* now = draws_at(i);
      if (before != nullptr && now != nullptr && before->seed == now->seed && now->count < before->count)
        found.push_back(i);
    }
    return found;
  }

  // A script that sets its seed again by design does so at even intervals, give or take one save.
  bool are_rare_and_uneven(const std::vector<std::size_t>& back) const {
    if (back.size() < 2 || 4 * back.size() > samples_.size()) return false;
    const bool has_first_save = clock_.unit != Clock::Unit::kSave && 2 * samples_[0].time <= samples_[1].time;
    std::size_t shortest = has_first_save ? back.front() + 1 : samples_.size();
    std::size_t longest = std::max(back.front(), samples_.size() - back.back());
    for (std::size_t i = 1; i < back.size(); ++i) {
      shortest = std::min(shortest, back[i] - back[i - 1]);
      longest = std::max(longest, back[i] - back[i - 1]);
    }
    return shortest > 1 && longest > shortest + 1;
  }

  // If steps draw different amounts, a run that is seeded again repeats its draws but no saved state.
  Sign rewind(std::size_t i) const {
    return {"rng_repeats",
            Component::kRng,
            samples_[i].index - 1,
            samples_[i].index,
            fmt::format("the RNG went back from draw {} of its seed to draw {}", draws_at(i - 1)->count,
                        draws_at(i)->count),
            "A script that sets the same seed again, for an epoch or an evaluation, would look the same.",
            key_};
  }

  // A run that is seeded again at `restart` has, n steps later, the state that it had at step n.
  Sign repeat(std::size_t earlier, std::size_t i) const {
    const Sample& now = samples_[i];
    const double restart = now.time - samples_[earlier].time;
    std::size_t before = now.index - 1;
    while (before > samples_[i - 1].index && clock_.times[before] > restart + 1) --before;
    return {"rng_repeats",
            Component::kRng,
            before,
            now.index,
            fmt::format("the RNG came back to the state that it had in {}",
                        history_.snapshots[samples_[earlier].index].name),
            "",
            key_};
  }

  bool could_be_reseeded(std::size_t earlier, std::size_t i) const {
    return clock_.unit == Clock::Unit::kSave
               ? earlier == 0
               : samples_[i].time - samples_[earlier].time >=
                     samples_[i - 1].time - (clock_.unit == Clock::Unit::kStep ? 1 : 0);
  }

  // An RNG that training seldom draws from stands still too.
  std::optional<Sign> standstill(std::size_t i) const {
    if (i + 1 == samples_.size() || !could_be_reseeded(i - 1, i) || samples_[i - 1].time == 0)
      return std::nullopt;
    for (std::size_t other = 1; other < samples_.size(); ++other) {
      if (other != i && samples_[other].state == samples_[other - 1].state) return std::nullopt;
    }
    for (std::size_t next = i + 1; next < samples_.size() && clock_.unit == Clock::Unit::kStep; ++next) {
      const Draws* before = draws_at(next - 1);
      const Draws* after = draws_at(next);
      // On a GPU, the CPU's generator serves only the loaders.
      if (before != nullptr && after != nullptr &&
          static_cast<double>(after->count - before->count) < samples_[next].time - samples_[next - 1].time)
        return std::nullopt;
    }
    Sign sign = repeat(i - 1, i);
    if (samples_.size() > 3) return sign;
    if (samples_[0].epoch && samples_[2].epoch) {
      // One draw for each epoch's shuffle explains it only if an epoch is longer than the interval.
      const double epochs = std::floor(*samples_[2].epoch) - std::floor(*samples_[0].epoch);
      return epochs == 1 ? std::nullopt : std::optional(sign);
    }
    sign.doubt = "An RNG that training draws from only now and then would look the same.";
    sign.needs_only_a_restart = true;
    return sign;
  }

  // Within their epochs. A position that is higher in the later one may count from the start of the run.
  bool are_at_other_places(const Sample& a, const Sample& b) const {
    const auto& later = history_.snapshots[b.index].positions;
    return std::ranges::any_of(history_.snapshots[a.index].positions, [&](const auto& each) {
      const auto found = later.find(each.first);
      return found != later.end() && found->second < each.second;
    });
  }

  std::optional<Sign> comeback(std::size_t earlier, std::size_t i) const {
    const Sample& a = samples_[earlier];
    const Sample& b = samples_[i];
    const double shift = b.time - a.time;
    const bool is_cyclic = has_period(samples_, shift);
    if (is_cyclic && (samples_.back().time - samples_[0].time >= 2 * shift || setbacks().size() > 1))
      return std::nullopt;
    Sign sign = repeat(earlier, i);
    if (!could_be_reseeded(earlier, i)) {
      if (std::ranges::count(samples_, b.state, &Sample::state) > 2) return std::nullopt;
      sign.doubt = "An evaluation that sets the seed before a save would look the same.";
      return sign;
    }
    const double epochs = a.epoch && b.epoch ? *b.epoch - *a.epoch : 1;
    if (is_cyclic && !are_at_other_places(a, b) && epochs > 0 && is_multiple(epochs, 1) &&
        has_period(samples_, shift / epochs)) {
      sign.doubt = "A script that sets the same seed in each epoch would look the same.";
      sign.needs_only_a_restart = true;
    }
    return sign;
  }

  const History& history_;
  const Clock& clock_;
  std::string key_;
  Samples samples_;
};

std::optional<std::int64_t> updates_of(const Snapshot& snapshot) {
  std::optional<std::int64_t> total;
  for (const auto& [key, counter] : snapshot.counters) {
    if (counter.component == Component::kOptimizer) total = total.value_or(0) + counter.count;
  }
  return total;
}

std::optional<Sign> unmoved(const History& history, const Clock& clock, std::size_t i) {
  // An update below about a thousandth of a weight is lost in 16 bits, and below a ten-millionth in 32.
  constexpr double kLostInHalf = 1e-4, kLostInFull = 1e-8;
  const Snapshot& a = history.snapshots[i - 1];
  const Snapshot& b = history.snapshots[i];
  const double span = clock.times[i] - clock.times[i - 1];
  const bool has_updated = updates_of(a) != updates_of(b);
  if (a.learning_rate == 0.0 || b.learning_rate == 0.0 || (clock.unit == Clock::Unit::kSave && !has_updated))
    return std::nullopt;
  if (!has_updated && b.scaler && (clock.unit != Clock::Unit::kStep || skippable_steps(&a, b, span) >= span))
    return std::nullopt;
  // The steps between two saves may all belong to one accumulation.
  const auto updates = static_cast<double>(updates_of(a).value_or(0));
  if (!has_updated && clock.unit == Clock::Unit::kStep &&
      (span == 1 ||
       (updates_of(a) && span * updates < 2 * clock.times[i - 1] && updates < clock.times[i - 1])))
    return std::nullopt;
  Sign sign{"weights_unchanged", Component::kWeights, i - 1, i,
            "no weight changed by a single bit, although training went on"};
  if (!b.learning_rate) {
    sign.doubt = "The learning rate is not saved, and may have been 0.";
  } else if (std::max(*b.learning_rate, a.learning_rate.value_or(0)) <
             (b.has_half_precision ? kLostInHalf : kLostInFull)) {
    sign.doubt = "The learning rate is so small that rounding may have swallowed each update.";
  }
  return sign;
}

}  // namespace

Signs rng_signs(const History& history, const Clock& clock) {
  std::set<std::string> keys;
  for (const Snapshot& snapshot : history.snapshots) {
    for (const auto& [key, state] : snapshot.generators) keys.insert(key);
  }
  Signs signs;
  for (const std::string& key : keys) {
    for (Sign& sign : Generator(history, clock, key).signs()) signs.push_back(std::move(sign));
  }
  return signs;
}

Signs weight_signs(const History& history, const Clock& clock) {
  Signs signs;
  std::map<std::string, std::size_t> last_seen;
  bool is_reported = false;
  for (std::size_t i = 0; i < history.snapshots.size(); ++i) {
    const Snapshot& now = history.snapshots[i];
    const auto [entry, is_new] = last_seen.emplace(now.weights, i);
    const std::size_t earlier = std::exchange(entry->second, i);
    // final.pt may hold the best weights again.
    if (is_new || now.weights.empty() || history.snapshots[earlier].series != now.series) {
      is_reported = false;
      continue;
    }
    std::optional<Sign> sign;
    if (earlier + 1 == i) {
      sign = unmoved(history, clock, i);
    } else {
      sign = {"weights_repeat", Component::kWeights, i - 1, i,
              fmt::format("the weights came back to those of {}", history.snapshots[earlier].name)};
      if (!now.best_scores.empty())
        sign->doubt = "The script may have loaded its best weights again on purpose.";
    }
    if (sign && !std::exchange(is_reported, true)) signs.push_back(*sign);
  }
  return signs;
}

}  // namespace ckptcheck::audit
