#include "harness/audit/restarts.h"

#include <algorithm>
#include <set>

#include "harness/audit/rules.h"
#include "harness/compare/component.h"

namespace ckptcheck::audit {
namespace {

// A restart takes time. A copy gives the files times that are close together, or out of order.
std::optional<std::size_t> after_a_pause(const History& history, const Clock& clock) {
  constexpr double kLeastSeconds = 1, kLeastRatio = 4;
  std::vector<std::pair<double, std::size_t>> paces;
  for (std::size_t i = 1; i < history.snapshots.size(); ++i)
    paces.emplace_back((history.snapshots[i].modified - history.snapshots[i - 1].modified) /
                           (clock.times[i] - clock.times[i - 1]),
                       i);
  std::ranges::sort(paces, std::greater());
  if (paces.size() < 2 || paces.back().first <= 0) return std::nullopt;
  const auto [pace, index] = paces[0];
  const double span = clock.times[index] - clock.times[index - 1];
  return (pace - kLeastRatio * paces[1].first) * span > kLeastSeconds ? std::optional(index) : std::nullopt;
}

// A run that starts afresh overwrites the first checkpoints, and leaves the later ones.
std::optional<std::size_t> first_of_an_earlier_attempt(const History& history) {
  const std::vector<Snapshot>& all = history.snapshots;
  const auto older = std::ranges::is_sorted_until(all, {}, &Snapshot::modified);
  if (older == all.end() || !std::ranges::is_sorted(older, all.end(), {}, &Snapshot::modified) ||
      all.back().modified >= all.front().modified)
    return std::nullopt;
  return older - all.begin();
}

Finding finding_of(const Sign& sign, const History& history) {
  const Snapshot* a = sign.before ? &history.snapshots[*sign.before] : nullptr;
  const Snapshot* b = sign.after ? &history.snapshots[*sign.after] : nullptr;
  const std::string where = a == nullptr   ? "Before " + history.snapshots[sign.after.value()].name
                            : b == nullptr ? "After " + a->name
                                           : fmt::format("Between {} and {}", a->name, b->name);
  const auto path_of = [](const Snapshot* each) { return each != nullptr ? Value(each->path) : Value(); };
  Finding finding{.status = sign.doubt.empty() ? Status::kFail : Status::kInconclusive,
                  .code = sign.code,
                  .message = fmt::format("{}, {}.", where, sign.seen),
                  .why = sign.doubt.empty() ? std::string(harm_of_losing(sign.component)) : sign.doubt,
                  .remedy = std::string(remedy_for_losing(sign.component)),
                  .facts = Value::Table{{"between", Value::List{path_of(a), path_of(b)}}},
                  .step = a != nullptr ? a->step : std::nullopt,
                  .key = sign.key.empty() ? std::nullopt : std::optional(sign.key),
                  .component = sign.component};
  if (sign.code == "best_score_worse") {
    if (sign.doubt.empty())
      finding.why =
          "A worse model can replace the best one, and whatever waits for an improvement starts waiting "
          "again.";
    finding.remedy = "Save the best score in each checkpoint, and restore it on resume.";
  } else if (sign.code == "weights_unchanged") {
    if (sign.doubt.empty()) finding.why = "These steps trained nothing, or what they trained was not saved.";
    finding.remedy =
        "Load the weights into the parameters that the optimizer holds, and save the model that is trained.";
  }
  if (!sign.doubt.empty())
    finding.remedy = "If the run was restarted there, test its resume with `ckptcheck check`.";
  return finding;
}

// Ranks and logs each show the same loss, and a lost scheduler explains its learning rate.
void keep_one_for_each_loss(Signs& signs, std::size_t snapshots) {
  std::ranges::stable_sort(signs, {}, [](const Sign& sign) {
    return std::tuple(!sign.doubt.empty(), sign.code == "warm_up_repeats", sign.after.value_or(SIZE_MAX),
                      sign.component);
  });
  std::set<std::pair<Component, std::size_t>> seen;
  std::set<Component> components;
  std::erase_if(signs, [&](const Sign& sign) {
    const bool is_first = components.insert(sign.component).second;
    // Steps that run again overwrite a checkpoint, so the counts show them one save before the log does.
    const std::size_t after = sign.after.value_or(snapshots);
    if (sign.component == Component::kStep &&
        (seen.contains({sign.component, after - 1}) || seen.contains({sign.component, after + 1})))
      return true;
    return !seen.emplace(sign.component, after).second || (sign.code == "warm_up_repeats" && !is_first);
  });
}

Words limits_of(const History& history, const Clock& clock, bool has_log) {
  const auto any = [&](const auto& test) { return std::ranges::any_of(history.snapshots, test); };
  const auto counts = [&](Component component) {
    return any([&](const Snapshot& each) {
      return std::ranges::count(each.counters, component,
                                [](const auto& entry) { return entry.second.component; }) > 0;
    });
  };
  Words limits;
  if (history.snapshots.size() == 1)
    limits.emplace_back("restarts between checkpoints, since there is only one to go by");
  if (clock.unit == Clock::Unit::kSave)
    limits.emplace_back("counts against the step, since neither a step nor an epoch is saved");
  if (!counts(Component::kOptimizer))
    limits.emplace_back("the optimizer, since no count of its updates is saved");
  if (!counts(Component::kSchedule))
    limits.emplace_back("the scheduler, since no count of its steps is saved");
  limits.emplace_back(any([](const Snapshot& each) { return !each.generators.empty(); })
                          ? "an RNG that was lost without going back to an earlier state"
                          : "the RNG, since its state is not saved");
  limits.emplace_back(any([](const Snapshot& each) { return !each.positions.empty(); })
                          ? "the order of the data"
                          : "the data position, since it is not saved");
  if (!has_log) limits.emplace_back("repeated steps, since no log counts them as the checkpoints do");
  return limits;
}

}  // namespace

Restarts judge_restarts(const History& history) {
  if (history.snapshots.empty()) return {};
  const Clock clock = clock_of(history);
  Restarts result;
  Signs signs;
  const auto add = [&](const Signs& more) { signs.insert(signs.end(), more.begin(), more.end()); };
  add(counter_signs(history, clock));
  add(learning_rate_signs(history, clock));
  add(rng_signs(history, clock));
  add(data_signs(history, clock));
  add(weight_signs(history, clock));
  add(best_score_signs(history));

  std::set<std::optional<std::size_t>> restarts;
  bool has_log = false;
  for (const Log& log : history.logs) {
    const LogReading reading = read_steps(log, clock);
    has_log |= reading.is_usable;
    add(reading.signs);
    restarts.insert(reading.restarts.begin(), reading.restarts.end());
    result.notes.insert(result.notes.end(), reading.notes.begin(), reading.notes.end());
  }
  if (const auto index = after_a_pause(history, clock)) restarts.insert(index);
  for (std::size_t i = 0; i < history.snapshots.size(); ++i) {
    if (history.snapshots[i].follows_a_restart) restarts.insert(i);
    if (i > 0 && history.snapshots[i].is_of_another_attempt) {
      signs.push_back({"attempts_mixed", Component::kStep, i - 1, i,
                       "the attempt changes: their logs have different losses for the same step",
                       "The run may have been rolled back or started afresh on purpose. The second is then "
                       "left from the earlier attempt, but a resume will still take it."});
    }
  }
  for (const Sign& sign : signs) {
    if (sign.doubt.empty()) restarts.insert(sign.after);
  }
  for (Sign& sign : signs) {
    if (sign.needs_only_a_restart && restarts.contains(sign.after)) sign.doubt.clear();
  }
  // The first of these two was then written after the second, so all else seems to go back between them too.
  for (const Sign& sign : Signs(signs)) {
    if (sign.code != "attempts_mixed" && (sign.code != "step_reset" || !sign.before)) continue;
    std::erase_if(signs, [&](const Sign& other) {
      return other.after == sign.after && other.component != Component::kStep;
    });
  }
  if (const auto index = first_of_an_earlier_attempt(history)) {
    result.notes.push_back(fmt::format(
        "{} is older than the checkpoints before it, so the run was started again or the folder was copied",
        history.snapshots[*index].name));
    for (Sign& sign : signs) {
      if (sign.after == index && sign.code == "best_score_worse")
        sign.doubt = "The two checkpoints may be from different runs.";
    }
  }
  keep_one_for_each_loss(signs, history.snapshots.size());
  for (const Sign& sign : signs) result.findings.push_back(finding_of(sign, history));
  result.not_checked = limits_of(history, clock, has_log);
  return result;
}

}  // namespace ckptcheck::audit
