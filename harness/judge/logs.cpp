#include "harness/judge/logs.h"

#include <algorithm>
#include <cmath>

#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

using Losses = std::vector<LoggedLoss>;
using ByStep = std::map<std::int64_t, std::vector<double>>;

ByStep by_step(const Losses& losses) {
  ByStep rows;
  for (const LoggedLoss& each : losses) rows[each.step].push_back(each.loss);
  return rows;
}

Differences gap_between(double actual, double expected, const Tolerance& tolerance) {
  return compare({{"loss", Value(actual)}}, {{"loss", Value(expected)}}, tolerance);
}

bool is_among(double loss, const std::vector<double>& others, const Tolerance& tolerance) {
  return std::any_of(others.begin(), others.end(),
                     [&](double other) { return gap_between(loss, other, tolerance).empty(); });
}

Losses within(Losses losses, const Record& run) {
  std::erase_if(losses,
                [&](const LoggedLoss& each) { return each.step <= run.start || each.step > run.stop; });
  return losses;
}

}  // namespace

std::optional<LossGap> first_gap(const Losses& actual, const Losses& expected, const Tolerance& tolerance) {
  const ByStep theirs = by_step(expected);
  for (const auto& [step, own] : by_step(actual)) {
    const auto other = theirs.find(step);
    if (other == theirs.end()) continue;
    // One side may have a further row, such as an evaluation where it stops.
    const bool has_fewer = own.size() <= other->second.size();
    const std::vector<double>& fewer = has_fewer ? own : other->second;
    for (std::size_t i = 0; i < fewer.size(); ++i) {
      Differences gap = gap_between(own[i], other->second[i], tolerance);
      const bool is_elsewhere = own.size() != other->second.size() &&
                                is_among(fewer[i], has_fewer ? other->second : own, tolerance);
      if (!gap.empty() && !is_elsewhere) return LossGap{0, step, std::move(gap)};
    }
  }
  return std::nullopt;
}

std::optional<LossGap> first_gap(const Trial& trial, const Tolerance& tolerance) {
  const Losses& expected = trial.whole().metrics;
  const std::set<std::int64_t> due = steps_of(expected);
  for (std::size_t index = 0; index < trial.runs.size(); ++index) {
    const Record& run = *trial.runs[index];
    Losses own = within(run.metrics, run);
    // A row may be the mean since the last one, and the first then lacks the steps before the cut.
    const bool spans_the_cut = index > 0 && !due.contains(run.start) && !own.empty();
    if (spans_the_cut && !tolerance.is_bitwise() && !trial.is_resharded())
      std::erase_if(own, [first = own.front().step](const LoggedLoss& each) { return each.step == first; });
    if (auto gap = first_gap(own, expected, tolerance)) return gap->run = index, gap;
  }
  return std::nullopt;
}

bool shares_a_loss(const Trial& trial) {
  const std::set<std::int64_t> due = steps_of(trial.whole().metrics);
  const Losses own = within(trial.last().metrics, trial.last());
  return std::any_of(own.begin(), own.end(), [&](const LoggedLoss& each) { return due.contains(each.step); });
}

std::optional<Ground> wrong_logged_steps(const Trial& trial) {
  const Record& control = trial.whole();
  const auto wrong = [](std::size_t run, const std::set<std::int64_t>& due) {
    return Ground{.kind = Ground::Kind::kWrongLoggedSteps, .run = run, .detail = span_of(due)};
  };
  if (trial.question == Question::kRecovers) {
    const std::set<std::int64_t> due = steps_of(control.metrics);
    return steps_of(trial.last().metrics) == due ? std::nullopt : std::optional(wrong(0, due));
  }

  const std::set<std::int64_t> all = steps_of(control.metrics);
  for (std::size_t index = 1; index < trial.runs.size(); ++index) {
    const Record& run = *trial.runs[index];
    const std::set<std::int64_t> due = steps_of(within(control.metrics, run));
    std::set<std::int64_t> logged = steps_of(run.metrics);
    // A log that is written whole may copy its earlier rows. Otherwise a row of the cut's own step is an
    // evaluation, if the script makes one at its start or the next loss is right.
    const auto gap = first_gap(within(run.metrics, run), control.metrics, {});
    const bool evaluates =
        all.contains(0) || (due.contains(run.start + 1) && (!gap || gap->step > run.start + 1));
    if (run.rewrote_log) logged.erase(logged.begin(), logged.upper_bound(run.start));
    if (evaluates) logged.erase(run.start);
    const bool strays =
        !logged.empty() && (*logged.begin() <= run.start || (*logged.rbegin() > run.stop && !run.was_ended));
    const bool outlasts = trial.question == Question::kExperiment && !gap && !logged.empty() &&
                          !all.empty() && *logged.rbegin() > *all.rbegin();
    if (strays || outlasts || !std::includes(logged.begin(), logged.end(), due.begin(), due.end()))
      return wrong(index, due);
  }
  return std::nullopt;
}

std::pair<Resumption, std::size_t> resumption_in_logs(const Trial& trial, const Tolerance& tolerance) {
  const ByStep usual = by_step(trial.whole().metrics);
  std::pair result(Resumption::kWentOn, std::size_t{0});
  for (std::size_t index = 1; index < trial.runs.size(); ++index) {
    const Record& run = *trial.runs[index];
    if (run.counted_steps == trial.whole().counted_steps && run.counted_steps > run.steps())
      return {Resumption::kRepeatedSteps, index};
    if (run.counted_steps > run.steps() && other_save_taken(run, *trial.runs[index - 1]))
      return {Resumption::kRepeatedSteps, index};
    if (run.counted_as_many_as_remained() || (run.was_ended && trial.last().counted_steps)) continue;
    const auto first = usual.upper_bound(0);
    if (first == usual.end() || first->first > run.start) result = {Resumption::kNotShown, index};
    for (const LoggedLoss& row : run.metrics) {
      const auto same = usual.find(row.step);
      if (row.step == 0 || row.step > run.start || same == usual.end() ||
          !is_among(row.loss, same->second, tolerance))
        continue;
      // A script may log its history again, or the loss that its checkpoint holds.
      if (!run.rewrote_log && row.step < run.start) return {Resumption::kRepeatedSteps, index};
      result = {Resumption::kNotShown, index};
    }
  }
  return result;
}

std::optional<std::int64_t> blown_up_at(const Record& control) {
  std::optional<std::int64_t> step;
  for (const LoggedLoss& each : control.metrics)
    step = std::isfinite(each.loss) ? std::nullopt : std::optional(step.value_or(each.step));
  return step;
}

}  // namespace ckptcheck
