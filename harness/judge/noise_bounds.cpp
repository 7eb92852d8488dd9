#include "harness/judge/noise_bounds.h"

#include <algorithm>
#include <cmath>

#include "harness/judge/divergence.h"
#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

using Pair = LossDistance::Pair;
using Pairs = std::vector<Pair>;

constexpr double kFaultFactor = 3;  // beyond the allowance
constexpr double kLossUlps = 4;

double uncapped(const Distance& distance) { return std::max(kNoiseFactor * distance.noise, distance.floor); }

std::vector<const Step*> traced_steps(const Lineage& runs, std::size_t rank) {
  std::vector<const Step*> steps;
  for (const Record* run : runs) {
    for (const Step& step : run->ranks().at(rank)->steps) steps.push_back(&step);
  }
  return steps;
}

Pairs traced_pairs(const Lineage& runs, const Lineage& control) {
  Pairs pairs;
  for (std::size_t rank = 0; rank < control.back()->ranks().size(); ++rank) {
    const auto own = traced_steps(runs, rank);
    const auto usual = traced_steps(control, rank);
    for (std::int64_t i = 0; i < std::min(std::ssize(own), std::ssize(usual)); ++i) {
      if (const auto a = own[i]->loss, b = usual[i]->loss; a && b && !has_partial_loss(*own[i], *usual[i]))
        pairs.push_back({run_with(runs, i + 1), step_of(runs, i + 1), *a, *b});
    }
  }
  std::ranges::stable_sort(pairs, {}, &Pair::step);
  return pairs;
}

using Rows = std::map<std::int64_t, std::vector<double>>;

Rows rows_of(const Record& run) {
  Rows rows;
  for (const LoggedLoss& each : run.metrics) {
    if (each.step > run.start && each.step <= run.stop) rows[each.step].push_back(each.loss);
  }
  return rows;
}

// One side may have a further row, such as an evaluation where it stops. Each of the fewer then takes the
// nearest.
void pair_rows(Pair pair, const std::vector<double>& own, const std::vector<double>& usual, Pairs& pairs) {
  for (std::size_t i = 0; i < std::min(own.size(), usual.size()); ++i) {
    Pair best{pair.run, pair.step, own[i], usual[i]};
    pair = best;
    const bool has_fewer = own.size() < usual.size();
    for (std::size_t j = 0; own.size() != usual.size() && j < std::max(own.size(), usual.size()); ++j) {
      (has_fewer ? pair.expected : pair.actual) = (has_fewer ? usual : own)[j];
      if (pair.gap() < best.gap()) best = pair;
    }
    pairs.push_back(best);
  }
}

Pairs logged_pairs(const Lineage& runs, const Record& control) {
  Pairs pairs;
  const Rows usual = rows_of(control);
  for (std::size_t index = 0; index < runs.size(); ++index) {
    Rows own = rows_of(*runs[index]);
    // A row may be the mean since the last one, and the first then lacks the steps before the cut.
    if (index > 0 && !usual.contains(runs[index]->start) && !own.empty()) own.erase(own.begin());
    for (const auto& [step, losses] : own) {
      if (usual.contains(step)) pair_rows({index, step, 0, 0}, losses, usual.at(step), pairs);
    }
  }
  return pairs;
}

double largest_gap(const Pairs& pairs) {
  double largest = 0;
  for (const Pair& each : pairs) largest = std::max(largest, each.gap());
  return largest;
}

double epsilon_of(const std::vector<double>& losses) {
  for (const int bits : {8, 11}) {
    const auto fits = [&](double loss) {
      int exponent = 0;
      const double digits = std::ldexp(std::frexp(loss, &exponent), bits);
      return digits == std::floor(digits);
    };
    if (std::ranges::all_of(losses, fits)) return std::ldexp(1, 1 - bits);
  }
  return std::numeric_limits<float>::epsilon();
}

// The last digit of a log that rounds its losses, or 0.
double last_digit_of(const std::vector<double>& losses) {
  constexpr int kMostDecimals = 8;
  for (int decimals = 1; decimals <= kMostDecimals; ++decimals) {
    const double unit = std::pow(10.0, -decimals);
    const auto fits = [&](double loss) {
      return (loss == 0 || loss > unit / 2) && std::abs(std::remainder(loss, unit)) < 1e-5 * unit;
    };
    if (std::ranges::all_of(losses, fits)) return unit;
  }
  return 0;
}

}  // namespace

double Limits::allowance(const Distance& distance) const {
  return std::min(uncapped(distance), widest * distance.scale);
}

Fit Limits::fit(const Distance& distance) const {
  if (distance.gap <= allowance(distance)) return Fit::kWithin;
  return distance.gap > std::max(kFaultFactor * uncapped(distance), fault * distance.scale) ? Fit::kBeyond
                                                                                            : Fit::kDoubtful;
}

double share(double part, double whole) { return part == 0 || std::isinf(part) ? part : part / whole; }

double LossDistance::Pair::gap() const {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  return std::isfinite(actual - expected) ? std::abs(actual - expected) : HUGE_VAL;
}

const Pair& LossDistance::first_above(double bound) const {
  return *std::ranges::find_if(pairs, [&](const Pair& each) { return each.gap() > bound; });
}

double LossDistance::gap_as_they_part() const {
  constexpr std::ptrdiff_t kFew = 8;
  const auto first = std::ranges::find_if(pairs, [](const Pair& each) { return each.gap() > 0; });
  return largest_gap({first, first + std::min(kFew, pairs.end() - first)});
}

std::optional<LossDistance> loss_distance(const Trial& trial, const Lineage& repeats, bool traced) {
  const auto pairs_of = [&](const Lineage& runs) {
    return traced ? traced_pairs(runs, trial.control) : logged_pairs(runs, trial.whole());
  };
  LossDistance distance;
  distance.pairs = pairs_of(trial.runs);
  std::vector<double> usual;
  for (const Pair& each : distance.pairs) {
    if (std::isfinite(each.expected)) usual.push_back(std::abs(each.expected));
  }
  if (usual.empty()) return std::nullopt;

  distance.gap = largest_gap(distance.pairs);
  for (const Record* repeat : repeats) {
    Lineage again = traced ? trial.control : Lineage{repeat};
    again.back() = repeat;
    Pairs pairs = pairs_of(again);
    // A control that goes on gathers noise that the run cannot have.
    std::erase_if(pairs, [&](const Pair& each) { return each.step > trial.last().stop; });
    distance.noise = std::max(distance.noise, largest_gap(pairs));
  }
  for (const double loss : usual) distance.scale += loss / double(usual.size());
  distance.epsilon = epsilon_of(usual);
  distance.floor =
      std::max(kLossUlps * distance.epsilon * std::ranges::max(usual), traced ? 0 : 2 * last_digit_of(usual));
  return distance;
}

}  // namespace ckptcheck
