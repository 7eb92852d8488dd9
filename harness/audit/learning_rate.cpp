// A learning rate that starts again, where no scheduler's count shows it.
#include <algorithm>
#include <cmath>

#include "harness/audit/rules.h"

namespace ckptcheck::audit {
namespace {

using Curve = std::map<double, double>;

constexpr double kEndOfACycle = 0.11;  // of the peak; many schedules end at a tenth of it

// Logs round what they print.
bool is_same_rate(double a, double b) { return std::abs(a - b) <= 1e-5 * std::max(a, b); }

// The points after which a learning rate that has fallen rises again.
std::vector<Curve::const_iterator> troughs_of(const Curve& curve) {
  std::vector<Curve::const_iterator> troughs;
  bool is_falling = false;
  for (auto at = curve.begin(), next = std::next(at); next != curve.end(); at = next++) {
    if (is_same_rate(at->second, next->second)) continue;
    if (is_falling && next->second > at->second) troughs.push_back(at);
    is_falling = next->second < at->second;
  }
  return troughs;
}

struct Replay {
  bool is_seen = false;   // the curve after a checkpoint is the curve from the start
  bool is_cyclic = true;  // and nothing shows that it would not start again as often
};

Replay replay_from(const Curve& curve, double shift) {
  std::vector<double> repeated;
  Replay replay;
  for (auto at = curve.upper_bound(shift); at != curve.end(); ++at) {
    const auto earlier = curve.find(at->first - shift);
    if (earlier == curve.end()) continue;
    const bool is_same = is_same_rate(at->second, earlier->second);
    if (at->first > 2 * shift) {
      replay.is_cyclic &= is_same;
    } else if (is_same) {
      repeated.push_back(at->second);
    } else {
      return {};
    }
  }
  // A warm-up followed by a constant rate repeats itself from any later point too.
  const auto at_shift = curve.upper_bound(shift);
  replay.is_seen = !repeated.empty() && at_shift != curve.begin() &&
                   !is_same_rate(repeated[0], std::prev(at_shift)->second);
  return replay;
}

}  // namespace

Signs learning_rate_signs(const History& history, const Clock& clock) {
  Curve curve;
  if (clock.unit == Clock::Unit::kStep) {
    for (const LoggedLoss& row : history.learning_rates) {
      if (std::isfinite(row.loss)) curve[static_cast<double>(row.step)] = row.loss;
    }
  }
  const bool is_logged = curve.size() > history.snapshots.size();
  if (!is_logged) curve.clear();
  bool has_scheduler = false;
  for (std::size_t i = 0; i < history.snapshots.size(); ++i) {
    const Snapshot& snapshot = history.snapshots[i];
    if (!is_logged && snapshot.learning_rate) curve[clock.times[i]] = *snapshot.learning_rate;
    for (const auto& [key, counter] : snapshot.counters)
      has_scheduler |= counter.component == Component::kSchedule;
  }
  // A scheduler whose count is right follows its plan.
  if (curve.size() < 3 || (has_scheduler && !is_logged)) return {};
  const auto troughs = troughs_of(curve);
  if (troughs.empty() || (troughs.size() > 1 && has_scheduler)) return {};
  // Of several, only the first is judged, and only a replay counts.
  const double cycle = troughs.size() > 1 ? troughs[1]->first - troughs[0]->first : 0;
  if (cycle > 0) curve.erase(troughs[1], curve.end());
  const auto trough = troughs[0];
  const auto fall = std::prev(trough);
  const auto rise = std::next(trough);
  // A planned restart sinks slowly and jumps up. A warm-up drops at once and climbs.
  const bool is_a_drop = trough->second <= fall->second / 2 && std::next(rise) != curve.end() &&
                         std::next(rise)->second > rise->second && fall != curve.begin() &&
                         fall->second > 0.75 * std::prev(fall)->second;
  if (has_scheduler && !is_a_drop) return {};
  // A log may count from 0, and a checkpoint from 1.
  const double slack = is_logged ? 1 : 0;
  const auto later = static_cast<std::size_t>(
      std::ranges::upper_bound(clock.times, is_a_drop ? fall->first + slack : trough->first + slack) -
      clock.times.begin());
  Sign sign{"warm_up_repeats",
            Component::kSchedule,
            later > 0 ? std::optional(later - 1) : std::nullopt,
            later < clock.times.size() ? std::optional(later) : std::nullopt,
            fmt::format(
                "the learning rate started again: it went from {:.4g} down to {:.4g}, and then up to {:.4g}",
                fall->second, trough->second, rise->second),
            "A schedule with one planned restart would look the same."};
  for (std::size_t i = later > 2 ? later - 2 : 0; i < later && !has_scheduler; ++i) {
    const double shift = clock.times[i];
    Replay replay = replay_from(curve, shift);
    if (is_logged && !replay.is_seen && curve.begin()->first == 0) {
      Curve from_one;
      for (const auto& [step, rate] : curve) from_one[step + 1] = rate;
      replay = replay_from(from_one, shift);
    }
    if (!replay.is_seen) continue;
    if (cycle > 0 && std::abs(cycle - shift) <= slack) return {};
    sign.before = i;
    sign.after = i + 1 < clock.times.size() ? std::optional(i + 1) : std::nullopt;
    sign.seen = "the learning rate started again, and repeats its values from the start of the run";
    // A cycle that has run out may be followed by another, and that by a cooldown.
    const double peak = std::ranges::max_element(curve, {}, &Curve::value_type::second)->second;
    const bool ran_out = std::prev(curve.upper_bound(shift))->second < kEndOfACycle * peak;
    sign.needs_only_a_restart = !replay.is_cyclic;
    if (!replay.is_cyclic && !ran_out) sign.doubt.clear();
    return {sign};
  }
  if (cycle > 0) return {};
  if (has_scheduler && (later == 0 || clock.times[later - 1] < fall->first - slack)) return {};
  return {sign};
}

}  // namespace ckptcheck::audit
