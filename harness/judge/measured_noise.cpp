#include "harness/judge/measured_noise.h"

#include <algorithm>

#include "harness/judge/evaluations.h"
#include "harness/judge/live_state.h"
#include "harness/judge/logs.h"
#include "harness/judge/ranks.h"
#include "harness/judge/steps.h"
#include "harness/judge/traces.h"

namespace ckptcheck {
namespace {

using Kind = Ground::Kind;
using enum Component;

constexpr std::size_t kFewestRepeats = 2;

// What noisy arithmetic cannot change, so that it varies only in a script that is not seeded. A batch may be
// a model's output, as a discriminator's is.
bool is_settled_by_a_seed(const Divergence& where, bool probed) {
  if (where.phase == Phase::kStart || where.component == kStep) return true;
  if (!where.is_input()) return false;
  if (where.component != kData) return where.component == kRng || where.component == kSchedule;
  return !probed || std::ranges::any_of(where.differences, [](const Difference& each) {
    return !each.key.starts_with(kBatchKey);
  });
}

class NoisyHearing {
 public:
  NoisyHearing(const Trial& trial, const Policy& policy, bool traced, StateFiles& files, Judgement& judgement)
      : trial_(trial),
        policy_(policy),
        files_(files),
        judgement_(judgement),
        grounds_(judgement.grounds),
        basis_{.repeats = repeats_under_one_seed(trial), .traced = traced} {
    for (const auto& [request, record] : trial.granted) {
      const bool is_about_clocks = request == Request::kShiftedClock || request == Request::kLaterControl;
      if (is_about_clocks && record != nullptr) basis_.clocks.push_back(record);
    }
  }

  std::variant<Tolerance, Request> hold() {
    const std::optional<Request> more = next_repeat(trial_);
    if (basis_.repeats.size() < kFewestRepeats && more) return *more;
    judgement_.is_noisy = true;

    basis_.traced ? weigh_traces() : weigh_logged_steps();
    const std::optional<Request> clocks = grounds_.empty() ? weigh_distances() : std::nullopt;
    // Further controls cannot restore what a run started without, nor make the noise smaller.
    const bool is_final = std::ranges::any_of(grounds_, [](const Ground& each) {
      return !each.lost.empty() || each.kind == Kind::kWrongLoggedSteps || each.kind == Kind::kTooNoisy ||
             each.kind == Kind::kNotReproducible;
    });
    if (!grounds_.empty() && !is_final && more) return *more;
    if (clocks) return *clocks;
    return tolerance_;
  }

 private:
  void weigh_logged_steps() {
    if (auto wrong = wrong_logged_steps(trial_)) grounds_.push_back(std::move(*wrong));
  }

  void weigh_traces() {
    for (const Record* repeat : basis_.repeats) {
      if (auto unlike = unlike_observers(*repeat, trial_.whole())) return grounds_.push_back(*unlike);
      if (repeat->updates() != trial_.whole().updates())
        return grounds_.push_back(
            {.kind = Kind::kNotReproducible, .detail = "they make different numbers of updates"});
    }
    std::optional<Ground> unseeded;
    for (RankComparison& rank : judgement_.ranks) gather_noise(rank, unseeded);

    grounds_ = divergences_of(trial_, judgement_.ranks);
    if (auto evaluation = grounds_.empty() ? short_evaluation(trial_, basis_.repeats.front()) : std::nullopt)
      grounds_.push_back(std::move(*evaluation));
    if (grounds_.empty() && unseeded) grounds_.push_back(*unseeded);
    for (const RankComparison& rank : judgement_.ranks) {
      for (const Divergence& each : rank.found) {
        for (const Difference& difference : each.differences) {
          const Ruling ruling = ruling_on(rank, each, difference);
          if (ruling.disposition == Disposition::kLost || !is_computed(each))
            judgement_.rulings.add(label_of(each.component, difference.key), ruling);
        }
      }
    }
  }

  // A key is settled only if every repeat agrees on it.
  void gather_noise(RankComparison& rank, std::optional<Ground>& unseeded) const {
    std::set<std::string> unsettled;
    std::set<std::string> unsettled_at_end;
    for (const Record* repeat : basis_.repeats) {
      measure_noise(rank, trial_, *repeat, policy_);
      unsettled.merge(rank.unsettled);
      unsettled_at_end.merge(rank.unsettled_at_end);
      const auto first = std::ranges::find_if(rank.noise, [&](const Divergence& each) {
        // Arithmetic cannot have reached the first inputs that vary, if nothing varied before them.
        return is_settled_by_a_seed(each, repeat->is_probed()) ||
               (&each == &rank.noise.front() && each.is_input());
      });
      if (first == rank.noise.end() || unseeded) continue;
      unseeded = {.kind = Kind::kNotReproducible,
                  .step = step_of(trial_.runs, first->step),
                  .causes = {first, rank.noise.end()}};
    }
    rank.unsettled = std::move(unsettled);
    rank.unsettled_at_end = std::move(unsettled_at_end);
    rank.training_varies = true;
  }

  std::optional<Request> weigh_distances() {
    const auto losses = loss_distance(trial_, basis_.repeats, basis_.traced);
    const Limits limits = Limits::of_losses(basis_.traced);
    Noise& noise = judgement_.noise.emplace(Noise{.controls = std::ssize(basis_.repeats) + 1});
    if (losses) {
      noise.losses = {share(losses->noise, losses->scale), share(losses->gap, losses->scale)};
      basis_.loss_noise = noise.losses->noise;
      basis_.epsilon = losses->epsilon;
    }
    const StateFiles::Discounted files = files_.discount_noise(basis_);
    noise.state = files.level;
    judgement_.copies = files_.copies();
    tolerance_ = {.rtol = std::max(kNoiseFactor * basis_.loss_noise, basis_.epsilon),
                  .atol = losses ? limits.allowance(*losses) : 0};

    Repeats witnesses{basis_.repeats.front(), basis_.repeats};
    witnesses.alike.insert(witnesses.alike.end(), basis_.clocks.begin(), basis_.clocks.end());
    witnesses.other_seed = trial_.granted.at(Request::kSecondControl);
    const StateFiles::Weighed weighed = files_.weigh(witnesses, false);
    judgement_.rulings.add(weighed.rulings);

    const Fit fit = losses ? limits.fit(*losses) : Fit::kWithin;
    const bool weights_differ =
        weighed.weights_differ || std::ranges::any_of(weighed.lost, [](const Ground& each) {
          return each.file.empty() && each.component == kWeights;
        });
    // Weights that are within the noise outrank a log, whose rows may be running means.
    if (fit == Fit::kBeyond && (basis_.traced || weights_differ || !files.level)) {
      blame(losses->first_above(limits.allowance(*losses)));
    } else if (weights_differ) {
      blame_the_end(weighed.lost);
    } else {
      // Experiments may clear a number that a checkpoint only keeps, and must not leave a PASS in a doubt's
      // place.
      if (has_only_copies(weighed.lost)) {
        add_doubts(noise, fit, files.doubt);
        if (grounds_.empty() && !weighed.noisy.empty()) grounds_.push_back(weighed.noisy.front());
      }
      if (!grounds_.empty()) return std::nullopt;
      grounds_ = weighed.lost;
      if (weighed.may_be_clocks && trial_.question != Question::kExperiment)
        return request_for_clocks(trial_, witnesses);
    }
    return std::nullopt;
  }

  bool has_only_copies(const Grounds& lost) const {
    return std::ranges::all_of(lost, [&](const Ground& ground) {
      return std::ranges::all_of(
          ground.differences, [&](const Difference& each) { return judgement_.copies.contains(each.key); });
    });
  }

  void blame(const LossDistance::Pair& first) {
    const Differences differences =
        compare({{"loss", Value(first.actual)}}, {{"loss", Value(first.expected)}});
    judgement_.rulings.add("loss", {Disposition::kLost, "it differs far more than between unbroken runs"});
    if (!trial_.runs[first.run]->resumes && trial_.runs.size() > 1)
      return doubt(Kind::kBeyondNoise, {"the loss before the cut", judgement_.noise->losses.value()});
    grounds_.push_back(
        {.kind = Kind::kLossDiverged, .run = first.run, .step = first.step, .differences = differences});
  }

  // Whatever was lost has reached every tensor by now, so their names would not tell the cause.
  void blame_the_end(const Grounds& lost) {
    Ground ground{.kind = Kind::kEndsOtherwise, .run = trial_.runs.size() - 1, .step = trial_.whole().stop};
    for (const Ground& each : lost) {
      if (each.file.empty()) std::ranges::copy(each.differences, std::back_inserter(ground.differences));
    }
    grounds_.push_back(std::move(ground));
  }

  void add_doubts(const Noise& noise, Fit losses, const std::optional<Noise::Excess>& in_files) {
    const double for_losses = Limits::of_losses(basis_.traced).ceiling();
    const double for_state = Limits::of_state(basis_.traced).ceiling();
    if (noise.losses && noise.losses->noise > for_losses) {
      doubt(Kind::kTooNoisy, {"the loss", *noise.losses, for_losses});
    } else if (noise.state && noise.state->noise > for_state) {
      doubt(Kind::kTooNoisy, {"the last checkpoint", *noise.state, for_state});
    } else if (in_files && in_files->level.noise > for_state) {
      doubt(Kind::kTooNoisy, {in_files->what, in_files->level, for_state});
    } else if (in_files) {
      doubt(Kind::kBeyondNoise, *in_files);
    } else if (losses != Fit::kWithin) {
      doubt(Kind::kBeyondNoise, {"the loss", noise.losses.value()});
    } else if (!noise.losses && !noise.state) {
      grounds_.push_back(unobserved_ground(
          "Unbroken runs train differently, and neither a loss nor a saved tensor shows by how much."));
    }
  }

  void doubt(Kind kind, Noise::Excess excess) {
    judgement_.noise->excess = std::move(excess);
    grounds_.push_back({.kind = kind, .run = trial_.runs.size() - 1});
  }

  const Trial& trial_;
  const Policy& policy_;
  StateFiles& files_;
  Judgement& judgement_;
  Grounds& grounds_;
  NoiseBasis basis_;
  Tolerance tolerance_;
};

}  // namespace

bool may_be_rare_noise(const Trial& trial, const Judgement& judgement, bool traced) {
  const auto starts_with_arithmetic = [](const RankComparison& rank) {
    return !rank.found.empty() && is_computed(rank.found.front());
  };
  if (traced && std::ranges::none_of(judgement.ranks, starts_with_arithmetic)) return false;
  if (traced && trial.question == Question::kContinues &&
      !confirmed_not_restored(trial, judgement.ranks).empty())
    return false;
  const auto losses = loss_distance(trial, {}, traced);
  if (!losses) return true;
  // Training may go on to make the smallest difference a large one.
  const double gap = traced ? losses->gap_as_they_part() : losses->gap;
  return gap <= std::max(losses->floor, Limits::of_losses(traced).fault * losses->scale);
}

std::variant<Tolerance, Request> weigh_under_noise(const Trial& trial, const Policy& policy, bool traced,
                                                   StateFiles& files, Judgement& judgement) {
  return NoisyHearing(trial, policy, traced, files, judgement).hold();
}

}  // namespace ckptcheck
