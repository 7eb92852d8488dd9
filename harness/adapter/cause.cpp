#include "harness/adapter/cause.h"

#include <algorithm>
#include <utility>

#include "harness/adapter/rounding.h"
#include "harness/adapter/sample.h"
#include "harness/tree/layout.h"

namespace ckptcheck::peft {
namespace {

// If rounding lets only a few elements move, many mistakes give the same result.
constexpr std::uint64_t kFewestWitnesses = 16;

struct NamedScale {
  double scale;
  std::string how;
};

std::vector<NamedScale> usual_mistakes(const LoraConfig& config, const std::string& layer) {
  const double alpha = config.alpha.at(layer), rank = config.rank.at(layer);
  const bool rs = config.use_rslora;
  std::vector<NamedScale> scales{
      {lora_scale(alpha, rank, !rs),
       rs ? "alpha / r, as without use_rslora" : "alpha / sqrt(r), as with use_rslora"},
      {lora_scale(config.alpha.plain, rank, rs), "what ignoring alpha_pattern gives"},
      {lora_scale(alpha, config.rank.plain, rs), "what ignoring rank_pattern gives"},
      {1, "no scaling at all"}};
  if (alpha != config.alpha.plain && rank != config.rank.plain)
    scales.push_back(
        {lora_scale(config.alpha.plain, config.rank.plain, rs), "what ignoring both patterns gives"});
  return scales;
}

bool is_close(double a, double b) { return std::abs(a - b) <= 1e-9 * std::abs(b); }

class Diagnosis {
 public:
  Diagnosis(const Expectation& expected, const Fit& fit, const LoraConfig& config)
      : expected_(expected), merge_(expected.merge), actual_(*expected.actual), fit_(fit), config_(config) {}

  Cause run() const {
    if (fit_.tally.non_finite > 0) return {Fault::kNonFinite};
    if (expected_.is_adapted() && fits_copy_of(merge_.start)) return {Fault::kNotMerged};
    if (expected_.in_base && fits_copy_of(*expected_.in_base)) return {Fault::kSavedModuleLost};
    for (const DType type : {DType::kBF16, DType::kF16}) {
      if (type != actual_.dtype && type != merge_.base_type && exact_fit(merge_, actual_, {type}))
        return {Fault::kRounded, std::string(name_of(type))};
    }
    if (!expected_.is_adapted()) return expected_.is_saved ? Cause{Fault::kSavedDiffers} : untouched_change();
    if (const auto cause = mistake_in_merging()) return *cause;
    const Sample sample = sample_of(merge_, actual_);
    const Estimate estimate = estimate_ratio(sample);
    if (const auto cause = other_scale(sample, estimate)) return *cause;
    if (is_widespread() && !estimate.explains_the_change && rank_of_change(sample) == Rank::kLow)
      return {Fault::kOtherAdapter};
    return {Fault::kAdaptedDiffers};
  }

 private:
  // Damage to a few rows or columns has low rank too.
  bool is_widespread() const { return fit_.tally.misfits > actual_.elements() / 2; }

  Cause untouched_change() const {
    constexpr std::int64_t kFewestLines = 8;
    const Shape& shape = actual_.shape;
    if (shape.size() < 2 || shape[0] < kFewestLines || shape[1] < kFewestLines)
      return {Fault::kUntouchedDiffers};
    const Rank rank = rank_of_change(sample_of(merge_, actual_));
    if (is_widespread() && rank == Rank::kLow) return {Fault::kOtherAdapter};
    return {.fault = Fault::kUntouchedDiffers, .has_full_rank = rank == Rank::kFull};
  }

  bool fits_copy_of(const Tensor& tensor) const {
    const Merge copy{tensor, {}, merge_.base_type};
    return tensor.shape == actual_.shape && is_plain_float(tensor.dtype) &&
           exact_fit(copy, actual_, working_types(copy, actual_));
  }

  static bool shows(const Merge& merge, const Tensor& result) {
    const auto fit = exact_fit(merge, result, working_types(merge, result));
    return fit && fit->witnesses >= std::min(kFewestWitnesses, result.elements() / 2 + 1);
  }

  bool shows_with(const std::function<void(Update&)>& change) const {
    Merge merge = merge_;
    std::ranges::for_each(merge.updates, change);
    return shows(merge, actual_);
  }

  bool shows_ratio(double ratio, double error = 0) const {
    return !is_close(ratio, 1) && shows_with([&](Update& update) {
      update.scale *= ratio;
      update.scale_error = error;
    });
  }

  std::optional<Cause> mistake_in_merging() const {
    Merge twice = merge_;
    twice.updates.insert(twice.updates.end(), merge_.updates.begin(), merge_.updates.end());
    if (shows(twice, actual_)) return Cause{Fault::kMergedTwice};
    if (shows({actual_, merge_.updates, actual_.dtype}, merge_.start)) return Cause{Fault::kSwapped};
    if (config_.use_dora && shows_with([](Update& update) { update.magnitude.reset(); }))
      return Cause{Fault::kNoMagnitude};
    const Shape& shape = actual_.shape;
    const auto transpose = [](Update& update) {
      update.left = transposed(std::exchange(update.right, transposed(update.left, 0, 1)), 0, 1);
      update.is_transposed = !update.is_transposed;
    };
    if (shape.size() == 2 && shape[0] == shape[1] && shows_with(transpose)) return Cause{Fault::kTransposed};
    return std::nullopt;
  }

  std::optional<Cause> other_scale(const Sample& sample, const Estimate& estimate) const {
    const Update& update = merge_.updates.front();
    if (update.scale == 0) return std::nullopt;
    std::vector<double> ratios{2, 0.5, 4, 0.25};
    for (const NamedScale& each : usual_mistakes(config_, update.layer))
      ratios.push_back(each.scale / update.scale);
    for (const double ratio : ratios) {
      if (shows_ratio(ratio)) return scaled(ratio);
    }
    if (!is_half(actual_.dtype) && !is_half(merge_.base_type))
      return scale_near(estimate.ratio, 6 * estimate.error / std::abs(estimate.ratio) + 1e-6);
    for (const DType working : working_types(merge_, actual_)) {
      if (auto cause = scale_near(balanced_ratio(sample, working, actual_.dtype), 0.005)) return cause;
    }
    return std::nullopt;
  }

  // Rounding blurs an estimate by a relative `error`, so the numbers that a person would choose are tried
  // first.
  std::optional<Cause> scale_near(double ratio, double error) const {
    if (const bool is_sharp = error < 0.02; !is_sharp) return std::nullopt;
    const double alpha = config_.alpha.at(merge_.updates.front().layer);
    for (const double round : {std::round(ratio * alpha) / alpha, std::round(ratio * 100) / 100}) {
      if (shows_ratio(round)) return scaled(round);
    }
    if (std::abs(ratio - 1) < 4 * error || !shows_ratio(ratio, error)) return std::nullopt;
    const double rough = std::stod(fmt::format("{:.2g}", ratio - 1)) + 1;
    return Cause{Fault::kOtherScale, fmt::format("about {:.6g} times the config's", rough), rough};
  }

  Cause scaled(double ratio) const {
    const Update& update = merge_.updates.front();
    Words hows;
    for (const NamedScale& each : usual_mistakes(config_, update.layer)) {
      if (is_close(each.scale, ratio * update.scale)) hows.push_back(each.how);
    }
    hows.push_back(fmt::format("what lora_alpha = {:.6g} gives", ratio * config_.alpha.at(update.layer)));
    if (is_close(ratio, 2) && !config_.use_dora) hows.emplace_back("as much as merging twice");
    return {Fault::kOtherScale,
            fmt::format("{:.6g} instead of {:.6g}, or {:.6g} times the config's. That is {}",
                        ratio * update.scale, update.scale, ratio, join(hows, ", or ")),
            ratio};
  }

  const Expectation& expected_;
  const Merge& merge_;
  const Tensor& actual_;
  const Fit& fit_;
  const LoraConfig& config_;
};

}  // namespace

Cause cause_of(const Expectation& expected, const Fit& fit, const LoraConfig& config) {
  return Diagnosis(expected, fit, config).run();
}

}  // namespace ckptcheck::peft
