#include "harness/judge/upgrade/upgrade.h"

#include <algorithm>

#include "harness/judge/ranks.h"
#include "harness/judge/restoration.h"
#include "harness/judge/steps.h"
#include "harness/judge/upgrade/notes.h"
#include "harness/judge/upgrade/variables.h"
#include "harness/record/contents.h"

namespace ckptcheck {
namespace {

using enum Component;
using Kind = Ground::Kind;
using Doubt = Ground::Doubt;

constexpr std::size_t kFewestNumbers = 3;  // a learning rate and a loss alone are no model

using Rank = RankAgainstPin;

const Divergence* find_in(const Divergences& all, Component component, std::int64_t up_to = INT64_MAX) {
  const auto found = std::ranges::find_if(
      all, [&](const Divergence& each) { return each.component == component && each.step <= up_to; });
  return found != all.end() ? &*found : nullptr;
}

// A pin may have one update for each optimizer call, and empty tensors for ZeRO-3's weights.
bool was_observed_otherwise(const Record& pinned, const Record& today) {
  const auto joins_steps = [](const Record& run) {
    return run.updates() > 0 &&
           value_in(run.trace->steps.front().inputs, kOther, "steps joined in") != nullptr;
  };
  if (!pinned.is_probed() || joins_steps(pinned) || !joins_steps(today)) return false;
  const auto is_empty = [](const auto& entry) {
    return shape_shown(std::get<Value>(entry.second)) == Shape{0};
  };
  const std::optional<Moment>& start = pinned.trace->start;
  const Step* second = pinned.updates() > 1 ? &pinned.trace->steps[1] : nullptr;
  const bool has_no_pass = second != nullptr && !second->loss &&
                           value_in(second->inputs, kOther, "modules in training mode") == nullptr;
  return has_no_pass || (start && start->state.contains(kWeights) &&
                         std::ranges::all_of(start->state.at(kWeights), is_empty));
}

class Hearing {
 public:
  Hearing(const Trial& trial, const Policy& policy, Judgement& judgement)
      : trial_(trial),
        policy_(policy),
        baseline_(policy.upgrade->baseline),
        today_(trial.last()),
        pinned_(trial.whole()),
        changes_(changes_since_pin(trial, *policy.upgrade)),
        at_cut_(saved_files(*trial.runs.front(), baseline_.state_files).tree),
        judgement_(judgement),
        grounds_(judgement.grounds) {}

  std::optional<Request> hold() {
    if (auto unlike = pinned_.trace ? unlike_observers(today_, pinned_) : std::nullopt)
      return grounds_.push_back(std::move(*unlike)), std::nullopt;
    if (was_observed_otherwise(pinned_, today_)) {
      grounds_.push_back(
          unobserved_ground("Today's optimizers step inside a backward pass or DeepSpeed's engine, and the "
                            "pin does not show such "
                            "updates. Make the pin again from the old code."));
      return std::nullopt;
    }
    for (std::size_t rank = 0; rank < std::max<std::size_t>(pinned_.ranks().size(), 1); ++rank)
      compare_rank(rank);
    const bool has_its_steps = count_steps();
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) add_lost_state(rank, has_its_steps);
    for (std::size_t rank = 0; rank < ranks_.size() && grounds_.empty(); ++rank) add_other_loss(rank);

    std::optional<Request> request = grounds_.empty() ? compare_saves() : std::nullopt;
    if (!request && grounds_.empty()) request = conclude();
    if (request) return request;
    if (has_its_steps) add_variables();
    const auto is_unproven = [](const Ground& each) { return each.status() != Status::kFail; };
    if (judgement_.status() == Status::kFail) std::erase_if(grounds_, is_unproven);
    note_rules(ranks_.front().start, judgement_);
    if (grounds_.empty()) note_what_was_compared(ranks_.front(), save_, changes_, judgement_);
    return std::nullopt;
  }

 private:
  void compare_rank(std::size_t index) {
    Rank& rank = ranks_.emplace_back(Rank{.losses = compare_losses(trial_, policy_, index)});
    if (!pinned_.trace) return;
    const Trace& own = *today_.ranks()[index];
    const Trace& usual = *pinned_.ranks()[index];
    rank.inputs = compare_inputs(own, usual, policy_);
    if (own.start && usual.start)
      rank.start = compare_restored_state(trial_, policy_, at_cut_, index, judgement_.rulings);
  }

  bool count_steps() {
    if (pinned_.trace && today_.updates() != pinned_.updates()) {
      grounds_.push_back(
          {.kind = Kind::kWrongUpdates, .run = 1, .due = pinned_.updates(), .made = today_.updates()});
    } else if (!pinned_.trace && today_.counted_steps && pinned_.counted_steps &&
               today_.counted_steps != pinned_.counted_steps) {
      grounds_.push_back({.kind = Kind::kWrongUpdates,
                          .run = 1,
                          .due = *pinned_.counted_steps,
                          .made = *today_.counted_steps});
    } else if (!pinned_.trace && logs_from_the_cut(pinned_) == true && logs_from_the_cut(today_) == false) {
      grounds_.push_back({.kind = Kind::kRetrains, .run = 1});
    }
    return grounds_.empty();
  }

  static std::optional<bool> logs_from_the_cut(const Record& run) {
    if (run.metrics.empty() || run.rewrote_log) return std::nullopt;
    return *steps_of(run.metrics).begin() >= run.start;
  }

  // Today's code may be right where the pinned code was not.
  Doubt doubt_about(Component component, const RestoredState& start) const {
    if (start.restores_more || baseline_.inexact.contains(component)) return Doubt::kInexactPin;
    return Doubt::kNone;
  }

  Ground diverged(Divergence cause, std::size_t rank) const {
    const std::int64_t step = step_of({&pinned_}, cause.step);
    const Doubt doubt = doubt_about(cause.component, ranks_[rank].start);
    return {.kind = Kind::kDiverged,
            .run = 1,
            .rank = rank,
            .step = step,
            .causes = {std::move(cause)},
            .doubt = doubt};
  }

  // Each component is judged by itself, unless one that was lost feeds it.
  void add_lost_state(std::size_t index, bool has_its_steps) {
    const Rank& rank = ranks_[index];
    const RestoredState& start = rank.start;
    if (!start.lost.empty())
      grounds_.push_back({.kind = Kind::kNotRestored, .run = 1, .rank = index, .lost = start.lost});
    for (const Divergence& each :
         has_its_steps && !start.has_lost(kStep) ? rank.inputs.wrong : Divergences{}) {
      const bool is_fed = each.component == kData ? start.has_lost(kRng)
                                                  : start.has_lost(kSchedule) || start.has_lost(kOptimizer);
      // A scheduler may set the momentum, or wait for a loss that something else has already changed.
      const bool follows =
          (each.component == kOptimizer && find_in(rank.inputs.wrong, kSchedule) != nullptr) ||
          (each.step > 1 && rank.losses.at && *rank.losses.at < each.step);
      if (is_fed || follows || start.has_lost(each.component)) continue;
      const Divergence* generator =
          each.component == kData ? find_in(rank.inputs.suspect, kRng, each.step) : nullptr;
      const bool has_samples = each.differences.front().key.starts_with("samples");
      grounds_.push_back(diverged(generator != nullptr && !has_samples ? *generator : each, index));
    }
  }

  bool has_other_arithmetic() const {
    return !changes_.empty() || !policy_.upgrade->rules.transforms.empty();
  }

  Doubt doubt_about_results(const RestoredState& start, bool may_be_rounding) const {
    if (start.restores_more || (!pinned_.trace && !baseline_.inexact.empty())) return Doubt::kInexactPin;
    if (start.is_other_model) return Doubt::kOtherModel;
    return may_be_rounding && has_other_arithmetic() ? Doubt::kRounding : Doubt::kNone;
  }

  // A library or a device may use up an RNG in another way, which shows only once the resume is under way.
  bool may_draw_otherwise(const Divergence& generator, std::size_t rank) const {
    const Step& step = today_.ranks()[rank]->steps.at(generator.step - 1);
    return !changes_.empty() && (generator.step > 1 || generator.phase == Phase::kUpdate) &&
           step.draws(generator.differences.front().key, generator.phase == Phase::kUpdate ? "step" : "");
  }

  void add_other_loss(std::size_t index) {
    const Rank& rank = ranks_[index];
    if (!rank.losses.at) return;
    const std::int64_t at = *rank.losses.at;
    const Divergence* generator = find_in(rank.inputs.suspect, kRng, at);
    const Divergence* batch = find_in(rank.inputs.suspect, kData, at);
    const Divergence* mode = find_in(rank.inputs.suspect, kOther, at);
    // Elsewhere a batch of floats may differ in its last bits alone, from the first step on.
    const bool is_the_batch = batch != nullptr && (changes_.empty() || (batch->step == at && at > 1));
    if (mode != nullptr) {
      grounds_.push_back(diverged(*mode, index));
    } else if (generator != nullptr) {
      Ground& ground = grounds_.emplace_back(diverged(*generator, index));
      if (ground.doubt == Doubt::kNone && may_draw_otherwise(*generator, index))
        ground.doubt = Doubt::kOtherDraws;
    } else if (is_the_batch) {
      grounds_.push_back(diverged(*batch, index));
    } else if (rank.losses.is_first && !rank.start.undeclared.empty()) {
      grounds_.push_back(
          {.kind = Kind::kNotRestored, .run = 1, .rank = index, .differences = rank.start.undeclared});
    } else {
      Words suspects = rank.start.rebuilt;
      suspects.insert(suspects.end(), rank.start.unverified.begin(), rank.start.unverified.end());
      if (batch != nullptr) suspects.emplace_back("the batch");
      grounds_.push_back({.kind = Kind::kLossDiverged,
                          .run = 1,
                          .rank = pinned_.trace ? std::optional(index) : std::nullopt,
                          .step = pinned_.trace ? step_of({&pinned_}, at) : at,
                          .detail = join_some(suspects),
                          .differences = {rank.losses.difference},
                          .doubt = doubt_about_results(rank.start, rank.losses.may_be_rounding)});
    }
  }

  // A number such as the version of a format follows from the code, as a run with no resume shows.
  void excuse_what_a_fresh_run_saves(const Record& fresh) {
    const Tree usual = saved_values(fresh, baseline_.state_files).tree;
    const Tree own = saved_values(today_, baseline_.state_files).tree;
    std::erase_if(save_.differences, [&](const Difference& each) {
      if (!usual.contains(each.key) || distance(own.at(each.key), usual.at(each.key)) != 0.0) return false;
      judgement_.rulings.add(
          each.key, {Disposition::kEquivalent, "an unbroken run of today's code saves this value too"});
      return true;
    });
  }

  std::optional<Request> compare_saves() {
    const RestoredState& start = ranks_.front().start;
    save_ = compare_last_save(trial_, policy_, at_cut_, start, judgement_.rulings);
    if (save_.damage)
      return grounds_.push_back({.kind = Kind::kFileDamaged, .run = 1, .detail = *save_.damage}),
             std::nullopt;
    const bool trains_alike = save_.trained >= kFewestNumbers || pinned_.trace;
    if (!save_.differences.empty() && save_.scalars.size() == save_.differences.size() && trains_alike) {
      if (!trial_.granted.contains(Request::kFreshRun)) return Request::kFreshRun;
      if (const Record* fresh = trial_.granted.at(Request::kFreshRun)) excuse_what_a_fresh_run_saves(*fresh);
    }
    if (save_.differences.empty()) return std::nullopt;

    const Doubt doubt = doubt_about_results(start, save_.may_be_rounding);
    for (const Difference& each : save_.differences) {
      judgement_.rulings.add(each.key, {doubt == Doubt::kNone ? Disposition::kLost : Disposition::kUnproven,
                                        "it differs from the pinned value by more than rounding"});
    }
    // Once the weights differ, every tensor does, and its name would not tell the cause.
    const auto labels = labels_of(saved_values(pinned_, baseline_.state_files).tree);
    std::set<Component> components;
    for (const Difference& each : save_.differences)
      components.insert(labels.contains(each.key) ? labels.at(each.key).component : kOther);
    const bool names_one =
        components.size() == 1 && !components.contains(kWeights) && !components.contains(kStep);
    grounds_.push_back({.kind = Kind::kFileDiffers,
                        .run = 1,
                        .step = pinned_.stop,
                        .differences = save_.differences,
                        .component = names_one ? *components.begin() : kOther,
                        .doubt = doubt});
    return std::nullopt;
  }

  // Without a trace or a count of the steps, only the last save or the log's last row shows where a run
  // ended.
  bool may_end_elsewhere() const {
    if (pinned_.trace || (today_.counted_steps && pinned_.counted_steps) || save_.compared > 0) return false;
    return !today_.metrics.empty() && !pinned_.metrics.empty() &&
           *steps_of(today_.metrics).rbegin() != *steps_of(pinned_.metrics).rbegin();
  }

  // Nothing differs. Was enough seen to say that?
  std::optional<Request> conclude() {
    const Rank& first = ranks_.front();
    for (const Rank& rank : ranks_) {
      if (rank.start.undeclared.empty()) continue;
      grounds_.push_back({.kind = Kind::kNotRestored,
                          .run = 1,
                          .differences = rank.start.undeclared,
                          .doubt = Doubt::kUndeclared});
      return std::nullopt;
    }
    if (!save_.vanished.empty()) {
      grounds_.push_back({.kind = Kind::kFileDiffers,
                          .run = 1,
                          .step = pinned_.stop,
                          .differences = save_.vanished,
                          .doubt = Doubt::kVanished});
      return std::nullopt;
    }
    const bool shows_results = save_.trained >= kFewestNumbers;
    const bool is_seen_whole = first.start.compared > 0 && first.start.unverified.empty();
    if (!shows_results && (first.losses.compared == 0 || (!is_seen_whole && first.losses.compared < 2))) {
      grounds_.push_back(
          unobserved_ground("Neither a loss nor a saved tensor could be compared closely enough to show how "
                            "today's code trains."));
    } else if (may_end_elsewhere()) {
      grounds_.push_back(
          unobserved_ground("Today's log ends at another step than the pin's, and the last saves could not "
                            "be compared, so today's code may make another number of steps."));
    } else if (!pinned_.trace && logs_from_the_cut(today_) != true &&
               !(today_.counted_steps && pinned_.counted_steps)) {
      if (!trial_.granted.contains(Request::kResumeFromEnd)) return Request::kResumeFromEnd;
      if (auto doubt = doubt_of_resuming(trial_, 1, {.rtol = rounding_floor(trial_, baseline_)}))
        grounds_.push_back(std::move(*doubt));
    }
    return std::nullopt;
  }

  // A counter that only follows what was lost is no further cause.
  void add_variables() {
    const bool is_only_in_the_save = grounds_.size() == 1 && grounds_.front().kind == Kind::kFileDiffers &&
                                     save_.vanished.empty() &&
                                     save_.scalars.size() >= grounds_.front().differences.size();
    const bool is_unexplained = !grounds_.empty() && grounds_.front().kind == Kind::kLossDiverged;
    if (!grounds_.empty() && !is_only_in_the_save && !is_unexplained && judgement_.status() == Status::kFail)
      return;
    const Grounds variables = lost_variables(trial_, policy_, judgement_);
    const auto is_certain = [](const Ground& each) { return each.doubt == Doubt::kNone; };
    if ((is_only_in_the_save || is_unexplained) && std::ranges::any_of(variables, is_certain))
      grounds_.clear();
    grounds_.insert(grounds_.end(), variables.begin(), variables.end());
  }

  const Trial& trial_;
  const Policy& policy_;
  const Baseline& baseline_;
  const Record& today_;
  const Record& pinned_;
  Words changes_;
  Tree at_cut_;
  Judgement& judgement_;
  Grounds& grounds_;
  std::vector<Rank> ranks_;
  LastSave save_;
};

}  // namespace

Words changes_since_pin(const Trial& trial, const Upgrade& upgrade) {
  Words changes;
  const Record& today = trial.last();
  const Record& pinned = trial.whole();
  const auto* versions =
      pinned.is_probed() && today.is_probed() ? pinned.trace->probe->versions.as<Value::Table>() : nullptr;
  for (const auto& [library, version] : versions != nullptr ? *versions : Value::Table{}) {
    const Value* own = today.trace->probe->versions.find(library);
    if (own != nullptr && *own != version)
      changes.push_back(
          replaced(fmt::format("{} {} instead of {}", library, own->show(), version.show()), "\"", ""));
  }
  if (today.trace && pinned.trace && today.trace->backend != pinned.trace->backend)
    changes.push_back(fmt::format("{} instead of {}", today.trace->backend, pinned.trace->backend));
  if (upgrade.processor != upgrade.baseline.processor) changes.emplace_back("another processor");
  return changes;
}

std::optional<Request> judge_upgrade(const Trial& trial, const Policy& policy, Judgement& judgement) {
  return Hearing(trial, policy, judgement).hold();
}

}  // namespace ckptcheck
