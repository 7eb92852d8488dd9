#include "harness/judge/upgrade/losses.h"

#include <algorithm>
#include <cmath>

#include "harness/judge/upgrade/saved_values.h"

namespace ckptcheck {
namespace {

// A log that rounds its losses may show the next digit for a gap in the last bit.
double last_digit_of(const Losses& losses) {
  constexpr int kMostDigits = 7;
  for (int digits = 1; digits <= kMostDigits; ++digits) {
    const double unit = std::pow(10.0, -digits);
    if (std::ranges::all_of(losses, [&](const auto& each) {
          return std::abs(std::remainder(each.second, unit)) < 1e-6 * unit;
        }))
      return unit;
  }
  return 0;
}

double typical_size_of(const Losses& losses) {
  double sum = 0;
  for (const auto& [step, loss] : losses) sum += std::isfinite(loss) ? std::abs(loss) : 0;
  return sum / static_cast<double>(std::max<std::size_t>(losses.size(), 1));
}

bool has_traced_losses(const Record& run) {
  return run.trace &&
         std::ranges::any_of(run.trace->steps, [](const Step& step) { return step.loss.has_value(); });
}

}  // namespace

double rounding_floor(const Trial& trial, const Baseline& baseline) {
  constexpr double kFloat32 = 2e-5, kFloat16 = 2e-3, kBfloat16 = 6e-3;
  if (baseline.precision == "bfloat16" || baseline.precision.starts_with("float8")) return kBfloat16;
  // A GPU may multiply float32 as TF32, which has the digits of float16.
  const auto is_on_a_device = [](const Record& run) {
    return run.is_probed() && run.trace->backend != "cpu";
  };
  const bool is_coarse =
      baseline.precision == "float16" || is_on_a_device(trial.last()) || is_on_a_device(trial.whole());
  return is_coarse ? kFloat16 : kFloat32;
}

Losses losses_of(const Record& run, std::size_t rank) {
  Losses losses;
  if (!has_traced_losses(run)) {
    for (const LoggedLoss& each : run.metrics) losses[each.step] = each.loss;
    // Rows from before the cut may be copies, unless the log counts from the resume.
    if (!losses.empty() && losses.rbegin()->first > run.start && run.rewrote_log)
      losses.erase(losses.begin(), losses.upper_bound(run.start));
  } else if (rank < run.ranks().size()) {
    std::int64_t update = 0;
    for (const Step& step : run.ranks()[rank]->steps) {
      ++update;
      if (step.loss) losses[update] = *step.loss;
    }
  }
  return losses;
}

LossComparison compare_losses(const Trial& trial, const Policy& policy, std::size_t rank) {
  // One measurement of the noise may be small by chance, so the next few count too.
  constexpr std::int64_t kStepsAhead = 2;
  constexpr double kLoosestBound = 0.05;
  LossComparison result;
  if (has_traced_losses(trial.last()) != has_traced_losses(trial.whole())) return result;
  const Baseline& baseline = policy.upgrade->baseline;
  const Losses own = losses_of(trial.last(), rank);
  const Losses pinned = losses_of(trial.whole(), rank);
  const double floor = rounding_floor(trial, baseline);
  const double typical = typical_size_of(pinned);
  const double digit = has_traced_losses(trial.whole()) ? 0 : last_digit_of(pinned);

  double noise = 0;
  auto measured = baseline.loss_noise.begin();
  for (const auto& [step, loss] : pinned) {
    for (; measured != baseline.loss_noise.end() && measured->first - kStepsAhead <= step; ++measured) {
      if (std::isfinite(measured->second)) noise = std::max(noise, measured->second);
    }
    if (!own.contains(step) || !std::isfinite(loss)) continue;
    const double size = std::max(std::abs(loss), typical);
    const double stated =
        policy.tolerance.atol.value_or(0) + (policy.tolerance.rtol.value_or(0) * std::abs(loss));
    const double bound = std::max(stated, (kNoiseMargin * noise) + (floor * size) + (1.5 * digit));
    const double gap = distance(Value(own.at(step)), Value(loss)).value();
    if (gap > bound) {
      result.may_be_rounding = result.may_be_rounding && gap <= kBeyondRounding * bound;
      if (result.at) continue;
      result.at = step;
      result.is_first = step == pinned.begin()->first;
      result.difference = {Difference::Kind::kValues, "loss",
                           fmt::format("is {:.8g} instead of {:.8g}, and rounding explains a gap of {:.2g}",
                                       own.at(step), loss, bound)};
    } else if (size > 0 && (gap == 0 || bound <= std::max(stated, kLoosestBound * size))) {
      ++result.compared;
      result.largest_gap = std::max(result.largest_gap, gap / size);
      result.largest_bound = std::max(result.largest_bound, gap > 0 ? bound / size : 0);
    }
  }
  return result;
}

}  // namespace ckptcheck
