#include "harness/judge/traces.h"

#include <algorithm>

#include "harness/judge/live_state.h"
#include "harness/judge/lost_state.h"
#include "harness/judge/ranks.h"
#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

using enum Component;
using Kind = Ground::Kind;
using Moments = std::pair<std::int64_t, Phase>;

bool is_rate(const Difference& difference) { return difference.key.starts_with(kRateKey); }

// The probe does not see a script set its own generator, from which it may draw before its first pass.
bool agrees_after_one_step(const RankComparison& comparison, std::int64_t cut, const std::string& generator) {
  const auto after = [&](const History& history) {
    return cut < std::ssize(history.steps) ? value_in(history.steps[cut]->after.state, kRng, generator)
                                           : nullptr;
  };
  const Value* actual = after(comparison.actual);
  const Value* expected = after(comparison.expected);
  return actual != nullptr && expected != nullptr && *actual == *expected;
}

// A suspicion stands if the run does differ from its control in that key, and not only in an RNG.
Divergences confirmed_lost_state(const Lineage& runs, const RankComparison& comparison, std::size_t run) {
  const Trace& resumed = *runs[run]->ranks().at(comparison.rank);
  Divergences lost = lost_state(resumed, runs[run - 1]->ranks(), comparison.rank);
  if (!resumed.probe || lost.empty()) return lost;

  const std::int64_t cut = cuts_of(runs)[run];
  std::set<std::string> later;
  bool trains_otherwise = false;
  for (const Divergence& each : comparison.exact) {
    if (each.step <= cut && each.phase != Phase::kEnd) continue;
    trains_otherwise = trains_otherwise || each.component != kRng;
    for (const Difference& difference : each.differences)
      later.insert(label_of(each.component, difference.key));
  }
  drop_differences(lost, [&](const Divergence& where, const Difference& what) {
    return !trains_otherwise || !later.contains(label_of(where.component, what.key)) ||
           (where.component == kRng && agrees_after_one_step(comparison, cut, what.key));
  });
  return lost;
}

class RankJudge {
 public:
  RankJudge(const Trial& trial, const RankComparison& comparison)
      : trial_(trial),
        runs_(trial.runs),
        comparison_(comparison),
        cuts_(cuts_of(runs_)),
        lost_(comparison.found) {
    drop_differences(lost_, [&](const Divergence& where, const Difference& what) {
      return ruling_on(comparison, where, what).disposition != Disposition::kLost;
    });
  }

  // With the moment at which this rank diverges.
  std::pair<Moments, Grounds> grounds() const {
    const std::optional<Ground> first = first_ground();
    if (!first) return {};
    Grounds all{*first};
    if (first->kind == Kind::kDiverged && trial_.question == Question::kContinues) add_independent(all);
    if (!first->lost.empty()) return {{cuts_[first->run], Phase::kEnd}, all};
    return {lost_.front().moment(), all};
  }

 private:
  std::optional<Ground> first_ground() const {
    Ground ground{.kind = Kind::kDiverged, .rank = comparison_.rank, .causes = earliest(lost_)};
    if (trial_.question != Question::kContinues) {
      ground.run = runs_.size() - 1;
      return ground.causes.empty() ? std::nullopt : std::optional(ground);
    }

    ground.run = 1;
    while (ground.run < runs_.size() &&
           (ground.lost = confirmed_lost_state(runs_, comparison_, ground.run)).empty())
      ++ground.run;
    const bool has_causes = !ground.causes.empty();
    const std::int64_t update = has_causes ? ground.causes.front().step : 0;
    const bool is_at_the_end = has_causes && ground.causes.front().phase == Phase::kEnd;
    const bool before_any_cut = has_causes && update <= cuts_.at(1) && !is_at_the_end;
    if (!ground.lost.empty() &&
        (!has_causes || before_any_cut || is_at_the_end || update > cuts_[ground.run])) {
      if (update != cuts_[ground.run] + 1 || !ground.causes.front().is_input()) ground.causes.clear();
      return ground;
    }
    if (!has_causes) return std::nullopt;
    if (before_any_cut)
      return before_cut(0, summarise(ground.causes.front().differences), step_of(runs_, update));

    ground.lost.clear();
    ground.run = std::max<std::size_t>(1, run_with(runs_, update));
    if (const Difference* rate = rate_that_the_stop_changed(ground))
      return before_cut(ground.run - 1, "after it, " + rate->text(), runs_[ground.run - 1]->stop);
    return ground;
  }

  Ground before_cut(std::size_t run, std::string how, std::int64_t step) const {
    return {.kind = Kind::kBeforeCut,
            .run = run,
            .rank = comparison_.rank,
            .step = step,
            .detail = std::move(how)};
  }

  // The learning rate was restored as it was saved, but the unbroken run never has it there.
  const Difference* rate_that_the_stop_changed(const Ground& ground) const {
    const std::int64_t cut = cuts_[ground.run];
    const std::optional<Moment>& end = runs_[ground.run - 1]->ranks().at(comparison_.rank)->end;
    if (!trial_.whole().is_probed() || cut == 0 || ground.causes.front().step != cut + 1 || !end)
      return nullptr;
    for (const Divergence& cause : ground.causes) {
      const auto rate = std::find_if(cause.differences.begin(), cause.differences.end(), is_rate);
      if (cause.component != kSchedule || !cause.is_input() || rate == cause.differences.end()) continue;
      const Value* saved = value_in(end->state, kSchedule, rate->key);
      if (saved == nullptr ||
          *saved != *value_in(comparison_.actual.steps.at(cut)->inputs, kSchedule, rate->key))
        return nullptr;
      for (std::int64_t update = cut; update > 0; --update) {
        // If it is the last one, it was saved before the scheduler's step.
        if (const Value* last =
                value_in(comparison_.expected.steps[update - 1]->inputs, kSchedule, rate->key))
          return *last == *saved ? nullptr : &*rate;
      }
      return &*rate;
    }
    return nullptr;
  }

  // A scheduler that keeps a measured value, as one that waits for a plateau does, passes any difference on.
  bool follows_its_position_alone(const Divergence& schedule) const {
    const Tree& usual = comparison_.expected.steps.at(schedule.step - 1)->inputs.at(kSchedule);
    const auto has = [&](const auto& test) { return std::any_of(usual.begin(), usual.end(), test); };
    return has([](const auto& entry) { return entry.first.ends_with(kSetsRateKey); }) &&
           std::none_of(schedule.differences.begin(), schedule.differences.end(),
                        [&](const Difference& each) {
                          const auto leaf = usual.find(each.key);
                          return !is_rate(each) && leaf != usual.end() &&
                                 std::get<Value>(leaf->second).as<double>() != nullptr;
                        });
  }

  // One loss must not hide another. Most of what differs later may follow from the first, but a schedule
  // depends on nothing else, and nor does the order of the samples while every RNG agrees.
  void add_independent(Grounds& all) const {
    std::set<Component> named;
    for (const Divergences* list : {&all.front().lost, &all.front().causes}) {
      for (const Divergence& each : *list) named.insert(each.component);
    }
    if (!trial_.whole().is_probed() || named.contains(kStep)) return;
    const bool lost_optimizer = named.contains(kOptimizer);  // which holds the learning rate
    for (const Divergence& each : lost_) {
      if (!each.is_input() || each.step <= cuts_.at(1)) continue;
      const auto any = [&](const auto& test) {
        return std::any_of(each.differences.begin(), each.differences.end(), test);
      };
      const bool is_its_own = (each.component == kSchedule && !lost_optimizer && any(is_rate) &&
                               follows_its_position_alone(each)) ||
                              (each.component == kData && !named.contains(kRng) &&
                               any([](const Difference& one) { return one.key.starts_with(kSamplesKey); }));
      const bool is_new = (is_its_own || each.component != kData) && named.insert(each.component).second;
      if (!is_its_own || !is_new) continue;
      all.push_back({.kind = Kind::kDiverged,
                     .run = run_with(runs_, each.step),
                     .rank = comparison_.rank,
                     .causes = {each},
                     .is_further = true});
    }
  }

  const Trial& trial_;
  const Lineage& runs_;
  const RankComparison& comparison_;
  std::vector<std::int64_t> cuts_;
  Divergences lost_;
};

Ground wrong_updates(const Lineage& runs, std::size_t run) {
  return {
      .kind = Kind::kWrongUpdates, .run = run, .due = runs[run]->due_updates.value_or(runs[run]->steps())};
}

}  // namespace

Grounds not_restored(const Lineage& runs, std::size_t run) {
  Grounds grounds;
  for (std::size_t rank = 0; rank < runs[run]->ranks().size(); ++rank) {
    Divergences lost = lost_state(*runs[run]->ranks()[rank], runs[run - 1]->ranks(), rank);
    if (!lost.empty())
      grounds.push_back({.kind = Kind::kNotRestored, .run = run, .rank = rank, .lost = std::move(lost)});
  }
  return grounds;
}

// A wrong count is the root cause if every step has as many updates. If steps can be skipped, it may be a
// result.
Grounds miscounts(const Trial& trial) {
  for (std::size_t run = 0; run < trial.runs.size(); ++run) {
    const Record& record = *trial.runs[run];
    const bool is_wrong =
        !made_planned_steps(record) && (record.steady || trial.question == Question::kAgrees);
    const bool looks_back =
        run > 0 && trial.question == Question::kContinues && (is_wrong || !record.is_probed());
    Grounds grounds = looks_back ? not_restored(trial.runs, run) : Grounds{};
    if (is_wrong && (record.is_probed() || grounds.empty()))
      grounds.insert(grounds.begin(), wrong_updates(trial.runs, run));
    if (!grounds.empty()) return grounds;
  }
  return {};
}

Grounds confirmed_not_restored(const Trial& trial, const std::vector<RankComparison>& ranks) {
  Grounds grounds;
  const std::size_t run = trial.runs.size() - 1;
  for (const RankComparison& each : ranks) {
    Divergences lost = confirmed_lost_state(trial.runs, each, run);
    if (!lost.empty())
      grounds.push_back({.kind = Kind::kNotRestored, .run = run, .rank = each.rank, .lost = std::move(lost)});
  }
  return grounds;
}

Grounds divergences_of(const Trial& trial, const std::vector<RankComparison>& ranks) {
  std::map<Moments, Grounds> by_moment;
  for (const RankComparison& each : ranks) {
    for (const auto& [moment, grounds] = RankJudge(trial, each).grounds(); const Ground& ground : grounds)
      by_moment[moment].push_back(ground);
  }
  return by_moment.empty() ? Grounds{} : by_moment.begin()->second;
}

std::optional<Ground> unrepeatable(const Trial& trial, const RankComparison& comparison,
                                   const Tolerance& tolerance) {
  const Divergences& found = comparison.found;
  if (found.empty() || (!tolerance.is_bitwise() && std::none_of(found.begin(), found.end(), is_computed)))
    return std::nullopt;
  const Divergences& noise = comparison.noise.empty() ? found : comparison.noise;
  return Ground{
      .kind = Kind::kNotReproducible, .step = step_of(trial.runs, noise.front().step), .causes = noise};
}

}  // namespace ckptcheck
