#include "harness/judge/judge.h"

#include <algorithm>

#include "harness/judge/evaluations.h"
#include "harness/judge/investigation.h"
#include "harness/judge/live_state.h"
#include "harness/judge/logs.h"
#include "harness/judge/measured_noise.h"
#include "harness/judge/ranks.h"
#include "harness/judge/restoration.h"
#include "harness/judge/state_files.h"
#include "harness/judge/steps.h"
#include "harness/judge/traces.h"
#include "harness/judge/upgrade/upgrade.h"

namespace ckptcheck {
namespace {

using Kind = Ground::Kind;
using enum Component;

void append(Grounds& to, const Grounds& more) { to.insert(to.end(), more.begin(), more.end()); }

// Each step returns a request if it cannot go on without one.
class Hearing {
 public:
  Hearing(const Trial& trial, const Policy& policy, Judgement& judgement)
      : trial_(trial),
        policy_(policy),
        tolerance_(policy.tolerance),
        control_(trial.whole()),
        last_(trial.runs.size() - 1),
        judgement_(judgement),
        grounds_(judgement.grounds) {}

  std::optional<Request> hold() {
    const bool all_traced =
        std::ranges::all_of(trial_.runs, [](const Record* run) { return run->trace.has_value(); });
    traced_ =
        trial_.question == Question::kAgrees ||
        (control_.trace && !trial_.is_resharded() && (all_traced || trial_.question == Question::kRecovers));
    if (!(traced_ ? compare_traces() : compare_logs())) return std::nullopt;

    files_.emplace(trial_, policy_, rates_ && rates_->empty(), judgement_);
    const bool traces_differ =
        traced_ && std::ranges::any_of(judgement_.ranks, [](const RankComparison& each) {
          return !each.found.empty() || (!each.exact.empty() && each.exact.back().phase == Phase::kEnd);
        });
    judgement_.copies = files_->copies();
    const bool files_differ = files_->differ(is_experiment() ? judgement_.copies : std::set<std::string>{});
    if (traces_differ || files_differ || short_evaluation(trial_, nullptr) || (logs_count() && gap_) ||
        (rates_ && !rates_->empty())) {
      if (const auto request = weigh_differences()) return request;
    } else if (logs_count()) {
      if (auto wrong = wrong_logged_steps(trial_)) grounds_.push_back(std::move(*wrong));
    }
    if (!grounds_.empty()) return std::nullopt;
    if (!traced_) return is_experiment() ? conclude_experiment() : conclude_logs();
    conclude_traces();
    return std::nullopt;
  }

 private:
  bool is_experiment() const { return trial_.question == Question::kExperiment; }

  // That the script resumes at all was shown before any experiment.
  std::optional<Request> conclude_experiment() {
    if (const auto step = blown_up_at(control_)) {
      grounds_.push_back({.kind = Kind::kNotFinite, .step = *step});
    } else if (!files_->has_last_checkpoint() && !files_->has_final_export() && !shares_a_loss(trial_)) {
      grounds_.push_back({.kind = Kind::kNothingToCompare, .run = last_});
    }
    return std::nullopt;
  }

  // These two say false if nothing more can be compared.
  bool compare_traces() {
    for (const Lineage* side : {&trial_.runs, &trial_.control}) {
      for (const Record* run : *side) {
        if (auto unlike = unlike_observers(*run, control_))
          return grounds_.push_back(std::move(*unlike)), false;
      }
    }
    for (std::size_t rank = 0; rank < control_.ranks().size(); ++rank) {
      judgement_.rulings.add(judgement_.ranks.emplace_back(compare_rank(trial_, rank, policy_)).excused);
    }
    if (trial_.question != Question::kRecovers && !is_experiment()) grounds_ = miscounts(trial_);
    return grounds_.empty();
  }

  bool compare_logs() {
    judgement_.unobserved.insert({"rng", "data", "schedule", "gradients"});
    gap_ = first_gap(trial_, policy_.tolerance);
    if (!trial_.is_resharded()) return true;

    for (std::size_t run = 1; run <= last_ && grounds_.empty(); ++run)
      grounds_ = not_resharded(trial_.runs, run, false);
    if (grounds_.empty() && policy_.tolerance.is_bitwise()) grounds_.push_back({Kind::kNeedsTolerance});
    rates_ = compare_rates(trial_, policy_.tolerance);
    if (rates_) judgement_.unobserved.erase("schedule");
    return grounds_.empty();
  }

  // Equal weights outrank a log, whose rows may be running means or evaluations. But they say nothing of the
  // steps after their save.
  bool logs_count() const {
    if (traced_) return false;
    return !files_->witness_training() || !tolerance_.is_bitwise() ||
           trial_.question == Question::kRecovers || (gap_ && gap_->step > files_->saved_step());
  }

  // The rows differ up to the save too, where the weights agree, so they are no plain losses.
  bool differs_after_the_save() const {
    std::vector<LoggedLoss> later = trial_.last().metrics;
    std::erase_if(later, [&](const LoggedLoss& each) { return each.step <= files_->saved_step(); });
    return first_gap(later, control_.metrics, policy_.tolerance).has_value();
  }

  // It leaves the noise between the control and this execution in the ranks.
  bool trains_alike(const Record& repeat) {
    if (!traced_)
      return !first_gap(repeat.metrics, control_.metrics, policy_.tolerance) && files_->end_alike(repeat);
    if (unlike_observers(repeat, control_) || repeat.updates() != control_.updates()) return false;
    bool is_alike = true;
    for (RankComparison& rank : judgement_.ranks) {
      measure_noise(rank, trial_, repeat, policy_);
      is_alike = is_alike && !rank.training_varies;
    }
    return is_alike;
  }

  std::optional<Request> weigh_differences() {
    const bool training_differs = traced_ || gap_ || !files_->end_alike(trial_.last());
    const bool may_be_noise =
        policy_.measures_noise && training_differs && may_be_rare_noise(trial_, judgement_, traced_);
    const auto chosen =
        choose_repeats(trial_, [this](const Record& repeat) { return trains_alike(repeat); }, may_be_noise);
    if (const auto* request = std::get_if<Request>(&chosen)) return *request;
    const auto& repeats = std::get<Repeats>(chosen);
    const bool training_varies = !trains_alike(*repeats.measure);
    judgement_.hash_seed_matters = repeats.other_seed != nullptr;
    if (training_varies && policy_.measures_noise) return weigh_noise(repeats);

    const StateFiles::Weighed files = files_->weigh(repeats, training_varies);
    judgement_.rulings.add(files.rulings);
    traced_ ? weigh_traces(*repeats.measure) : weigh_logs(*repeats.measure, training_varies, files);
    if (may_be_noise && traced_) doubt_before_the_cut();

    if (!grounds_.empty()) {
      add_restarted_counters(files.restarted);
    } else if (!files.lost.empty()) {
      if (const auto request =
              files.may_be_clocks && !is_experiment() ? request_for_clocks(trial_, repeats) : std::nullopt)
        return request;
      grounds_ = files.lost;
    } else if (!files.noisy.empty()) {
      grounds_.push_back(files.noisy.front());
    } else if (rates_ && !rates_->empty()) {
      const auto noise = first_gap(repeats.measure->metrics, control_.metrics, policy_.tolerance);
      grounds_.push_back({.kind = Kind::kNotReproducible,
                          .step = noise ? noise->step : control_.stop,
                          .detail = "their losses or weights differ beyond the tolerance"});
    }
    return std::nullopt;
  }

  // Up to its cut, the first run is one more unbroken run. On a CPU, its stop flag is the likelier reason.
  void doubt_before_the_cut() {
    if (grounds_.empty() || grounds_.front().kind != Kind::kBeforeCut) return;
    if (!control_.is_on_a_device() && trial_.runs.front()->command != control_.command) return;
    const Ground first = grounds_.front();
    const Divergences causes = earliest(judgement_.ranks.at(first.rank.value_or(0)).found);
    if (!causes.empty() && causes.front().step <= cuts_of(trial_.runs).at(1) &&
        std::ranges::all_of(causes, is_computed))
      grounds_ = {{.kind = Kind::kNotRepeated, .step = first.step, .causes = causes}};
  }

  std::optional<Request> weigh_noise(const Repeats& repeats) {
    const auto measured = weigh_under_noise(trial_, policy_, traced_, *files_, judgement_);
    if (const auto* request = std::get_if<Request>(&measured)) return *request;
    tolerance_ = std::get<Tolerance>(measured);
    gap_.reset();
    const bool diverges = std::ranges::any_of(grounds_, [](const Ground& each) {
      return each.kind == Kind::kDiverged || each.kind == Kind::kLossDiverged ||
             each.kind == Kind::kEndsOtherwise;
    });
    if (diverges) add_restarted_counters(files_->weigh(repeats, true).restarted);
    if (traced_ && judgement_.status() > Status::kError) require_as_many_updates();
    return std::nullopt;
  }

  void weigh_traces(const Record& repeat) {
    if (auto unlike = unlike_observers(repeat, control_)) return grounds_.push_back(std::move(*unlike));
    if (repeat.updates() != control_.updates())
      return grounds_.push_back(
          {.kind = Kind::kNotReproducible, .detail = "they make different numbers of updates"});

    for (const RankComparison& rank : judgement_.ranks) {
      for (const Divergence& each : rank.found) {
        for (const Difference& difference : each.differences)
          judgement_.rulings.add(label_of(each.component, difference.key), ruling_on(rank, each, difference));
      }
    }
    grounds_ = divergences_of(trial_, judgement_.ranks);
    if (grounds_.empty()) require_as_many_updates();
    if (auto evaluation = grounds_.empty() ? short_evaluation(trial_, &repeat) : std::nullopt)
      grounds_.push_back(std::move(*evaluation));
    for (const RankComparison& rank : judgement_.ranks) {
      if (auto noisy = grounds_.empty() ? unrepeatable(trial_, rank, policy_.tolerance) : std::nullopt)
        grounds_.push_back(std::move(*noisy));
    }
  }

  void weigh_logs(const Record& repeat, bool training_varies, const StateFiles::Weighed& files) {
    if (!logs_count() && files.lost.empty() && files.noisy.empty()) return;
    const bool training_differs = logs_count() || files.weights_differ || training_varies;
    if (auto wrong = training_differs ? wrong_logged_steps(trial_) : std::nullopt)
      return grounds_.push_back(std::move(*wrong));

    if (rates_ && !rates_->empty() && !training_varies) {
      const Divergence& rate = rates_->front();
      grounds_.push_back(
          {.kind = Kind::kDiverged, .run = run_with(trial_.runs, rate.step), .causes = {rate}});
    } else if (gap_ && training_differs) {
      const auto noise = first_gap(repeat.metrics, control_.metrics, policy_.tolerance);
      const bool is_noisy = noise && noise->step <= gap_->step;
      const Ruling ruling = noise_or_loss({is_noisy, is_noisy || (training_varies && !noise), true});
      judgement_.rulings.add("loss", ruling);
      if (ruling.disposition == Disposition::kNoisy) {
        const LossGap& shown = noise.value_or(*gap_);
        grounds_.push_back(
            {.kind = Kind::kNotReproducible, .step = shown.step, .differences = shown.differences});
      } else if (!trial_.runs[gap_->run]->resumes && last_ > 0) {
        grounds_.push_back(
            {.kind = Kind::kBeforeCut, .step = gap_->step, .detail = summarise(gap_->differences)});
      } else {
        grounds_.push_back({.kind = Kind::kLossDiverged,
                            .run = gap_->run,
                            .step = gap_->step,
                            .differences = gap_->differences});
      }
    } else if (files.weights_differ) {
      // Whatever was lost has reached every tensor by now, so their names would not tell the cause.
      Ground& ground =
          grounds_.emplace_back(Ground{.kind = Kind::kEndsOtherwise, .run = last_, .step = control_.stop});
      for (const Ground& each : files.lost) {
        if (each.file.empty())
          ground.differences.insert(ground.differences.end(), each.differences.begin(),
                                    each.differences.end());
      }
    }
  }

  // A counter may itself be why a batch or a learning rate differs, and is then no further loss.
  void add_restarted_counters(const Grounds& restarted) {
    std::set<Component> named;
    for (const Ground& ground : grounds_) {
      if (ground.kind == Kind::kWrongUpdates || ground.kind == Kind::kWrongLoggedSteps ||
          ground.kind == Kind::kBeforeCut)
        return;
      if (ground.kind == Kind::kDiverged && ground.lost.empty()) return;
      for (const Divergences* list : {&ground.lost, &ground.causes}) {
        for (const Divergence& each : *list) named.insert(each.component);
      }
    }
    if (named.contains(kData) || named.contains(kSchedule)) return;
    std::ranges::copy_if(restarted, std::back_inserter(grounds_),
                         [&](const Ground& each) { return !named.contains(each.component); });
  }

  void require_as_many_updates() {
    const RankComparison& first = judgement_.ranks.front();
    const std::int64_t lacking = std::ssize(first.expected.steps) - std::ssize(first.actual.steps);
    if (lacking == 0) return;
    grounds_.push_back(
        trial_.question == Question::kAgrees
            ? unobserved_ground("The two runs make different numbers of updates, so they cannot be compared.")
            : Ground{.kind = Kind::kWrongUpdates, .run = last_, .due = trial_.last().updates() + lacking});
  }

  Tolerance tolerance_for_saves() const {
    return judgement_.noise ? Tolerance{.relative_l2 = kNoiseFactor * files_->noise_by_size()} : tolerance_;
  }

  bool lacks_its_save() const {
    return trial_.question == Question::kRecovers && control_.last_save && !trial_.last().last_save;
  }

  void conclude_traces() {
    require_as_many_updates();
    for (const RankComparison& rank : judgement_.ranks) {
      if (auto unseen =
              grounds_.empty() ? conclude_rank(rank, trial_, policy_.tolerance, judgement_) : std::nullopt)
        grounds_.push_back(std::move(*unseen));
    }
    if (!grounds_.empty() || trial_.question == Question::kAgrees) return;
    if (lacks_its_save()) grounds_.push_back({.kind = Kind::kNotSaved, .run = last_});
    // The traces carry the verdict, so a checkpoint that we cannot read only narrows it.
    std::ranges::copy_if(files_->obstacles(), std::back_inserter(grounds_),
                         [](const Ground& each) { return each.kind != Kind::kUnreadFormat; });
    if (!files_->has_last_checkpoint()) judgement_.unobserved.emplace("checkpoint");
  }

  std::optional<Request> conclude_logs() {
    const Record& last = trial_.last();
    const auto [resumption, run] = resumption_in_logs(trial_, tolerance_);
    const bool has_export = files_->has_final_export();
    if (resumption == Resumption::kRepeatedSteps) {
      grounds_.push_back(wrong_logged_steps(trial_).value_or(Ground{.kind = Kind::kRetrains, .run = run}));
    } else if (const auto step = blown_up_at(control_)) {
      grounds_.push_back({.kind = Kind::kNotFinite, .step = *step});
    } else if (last.stop != control_.stop) {
      grounds_.push_back(unobserved_ground(fmt::format(
          "The losses of run \"{}\" agree, but without a trace the control's state at step {} is not known.",
          last.name, last.stop)));
    } else if (lacks_its_save()) {
      grounds_.push_back({.kind = Kind::kNotSaved, .run = last_});
    } else if (!files_->obstacles().empty()) {
      append(grounds_, files_->obstacles());
    } else if (!has_export && (!files_->has_last_checkpoint() || (!last.last_save && last.steps() > 0))) {
      grounds_.push_back({.kind = Kind::kNothingToCompare, .run = last_});
    } else if (last.steps() > 0 && !has_export && !files_->witness_training() && !shares_a_loss(trial_)) {
      grounds_.push_back(unobserved_ground(fmt::format(
          "Run \"{}\" wrote no trace, logs no loss, and saves no tensor that could show how it trained.",
          last.name)));
    } else if (!logs_count() && differs_after_the_save()) {
      grounds_.push_back({.kind = Kind::kUnsavedSteps, .step = files_->saved_step()});
    } else if (resumption == Resumption::kNotShown) {
      if (!trial_.granted.contains(Request::kResumeFromEnd)) return Request::kResumeFromEnd;
      if (auto doubt = doubt_of_resuming(trial_, run, tolerance_for_saves()))
        grounds_.push_back(std::move(*doubt));
    }
    if (gap_ && grounds_.empty()) judgement_.outputs.emplace("the logged losses");
    return std::nullopt;
  }

  const Trial& trial_;
  const Policy& policy_;
  Tolerance tolerance_;  // the stated one, or the one that was measured
  const Record& control_;
  std::size_t last_;
  Judgement& judgement_;
  Grounds& grounds_;
  bool traced_ = false;
  std::optional<LossGap> gap_;
  std::optional<Divergences> rates_;  // of a resharded run
  std::optional<StateFiles> files_;
};

}  // namespace

std::variant<Judgement, Request> judge(const Trial& trial, const Policy& policy) {
  Judgement judgement;
  if (trial.question == Question::kRestores) {
    judge_restoration(trial, policy, judgement);
  } else if (trial.question == Question::kUpgrades) {
    if (const auto needed = judge_upgrade(trial, policy, judgement)) return *needed;
  } else if (const auto request = Hearing(trial, policy, judgement).hold()) {
    return *request;
  } else if (judgement.status() == Status::kPass && !trial.granted.contains(Request::kSecondControl) &&
             has_suspects(trial, policy)) {
    return Request::kSecondControl;
  }

  for (const Ground& ground : judgement.grounds) {
    if (ground.status() != Status::kFail) continue;
    for (const Divergence& each : ground.lost) {
      for (const Difference& difference : each.differences) {
        judgement.rulings.add(
            label_of(each.component, difference.key),
            {Disposition::kLost, "the resumed run did not start with the value that was saved"});
      }
    }
  }
  return judgement;
}

}  // namespace ckptcheck
