#include "harness/discover/cuts.h"

#include <algorithm>
#include <numeric>

#include "harness/expect/expectations.h"
#include "harness/formats/json.h"

namespace ckptcheck {
namespace {

using Steps = std::vector<std::int64_t>;

// Those with a later save, if there are any, so that the resumed run leaves a checkpoint to compare.
Steps usable_saves(const Discovered& discovered) {
  Steps saves(discovered.saves.begin(), discovered.saves.end());
  if (saves.size() > 1) saves.pop_back();
  return saves;
}

bool picks_its_own(const Discovered& discovered) {
  return discovered.resume && !discovered.resume->has("checkpoint");
}

Steps saves_where(Steps saves, const std::function<bool(std::int64_t)>& fits) {
  std::erase_if(saves, std::not_fn(fits));
  return saves;
}

// A resume that has lost its best score replaces the best model with a worse one. That shows only until a
// better score comes, so these runs end before then.
std::optional<Cut> cut_before_a_worse_score(const Discovered& discovered) {
  const std::set<std::int64_t>& bests = discovered.best_saves;
  for (const std::int64_t best : bests) {
    const auto cut = discovered.saves.lower_bound(best);
    const auto better = bests.upper_bound(best);
    if (better == bests.end() || cut == discovered.saves.end()) break;
    if (*cut >= *better) continue;
    if (const auto end = std::prev(discovered.saves.lower_bound(*better)); *end > *cut)
      return Cut{"before_a_worse_score",
                 {*cut},
                 fmt::format("after step {}, and compared at step {}", *cut, *end),
                 *end};
  }
  return std::nullopt;
}

// The other cases end early, to be quick. State that first changes later can be lost only at a later cut.
std::optional<Cut> farthest_cut(const Discovered& discovered) {
  if (discovered.later_saves.size() < 2) return std::nullopt;
  const auto end = discovered.later_saves.rbegin();
  const std::int64_t step = *std::next(end);
  return Cut{"farthest", {step}, fmt::format("after step {}, and compared at step {}", step, *end), *end};
}

// Some losses show only at some cuts, as that of a best score does if the next score is worse. The saves that
// are farthest from any chosen one come first.
Steps further_saves(const Steps& saves, const std::vector<Cut>& chosen, std::size_t most) {
  std::set<std::int64_t> taken;
  for (const Cut& cut : chosen)
    taken.insert(cut.steps.size() == 1 && cut.other == nullptr ? cut.steps.front() : 0);
  const auto distance = [&](std::int64_t step) {
    std::int64_t least = kMostRunSteps;
    for (const std::int64_t each : taken) least = std::min(least, std::abs(step - each));
    return least;
  };
  Steps further;
  while (further.size() < most) {
    const std::int64_t step = std::ranges::max(saves, {}, distance);
    if (!taken.insert(step).second) break;
    further.push_back(step);
  }
  return further;
}

std::ptrdiff_t epoch_at(const Discovered& discovered, std::int64_t step) {
  return std::distance(discovered.epoch_ends.begin(), discovered.epoch_ends.lower_bound(step)) + 1;
}

void add_cut(std::vector<Cut>& cuts, const Discovered& discovered, const std::string& name,
             std::int64_t step) {
  const std::set<std::int64_t>& ends = discovered.epoch_ends;
  const std::string place =
      ends.empty() ? ""
                   : fmt::format(", {} epoch {}", ends.contains(step) ? "at the end of" : "inside",
                                 epoch_at(discovered, step));
  const auto is_there = [&](const Cut& each) { return each.other == nullptr && each.steps == Steps{step}; };
  if (std::ranges::none_of(cuts, is_there))
    cuts.push_back({name, {step}, fmt::format("after step {}{}", step, place)});
}

// The kinds of cut that none of the command's checkpoints allow.
Words impossible_cuts(const Discovered& discovered) {
  const std::set<std::int64_t>& ends = discovered.epoch_ends;
  Steps saves;
  std::ptrdiff_t at_an_end = 0;
  const auto add = [&](const Discovered& series) {
    for (const std::int64_t step : usable_saves(series)) {
      saves.push_back(step);
      at_an_end += series.epoch_ends.contains(step) ? 1 : 0;
    }
  };
  add(discovered);
  std::ranges::for_each(discovered.others, add);
  Words untested;
  if (ends.empty())
    untested.emplace_back("A cut at or after the end of an epoch, since no epoch was seen to end.");
  if (!ends.empty() && at_an_end == std::ssize(saves))
    untested.emplace_back("A cut inside an epoch, since the script saves only between epochs.");
  if (!ends.empty() && at_an_end == 0)
    untested.emplace_back("A cut at the end of an epoch, since no save fell on one.");
  if (!ends.empty() && std::ranges::max(saves) <= *ends.begin())
    untested.emplace_back("A cut after the first epoch, since the run is too short.");
  if (usable_saves(discovered).size() < 2)
    untested.emplace_back("A resume of a resume, since the run saves too few times.");
  return untested;
}

// The most telling first.
std::vector<Cut> one_of_each_kind(const Discovered& discovered) {
  const Steps saves = usable_saves(discovered);
  const std::set<std::int64_t>& ends = discovered.epoch_ends;
  const auto epoch_of = [&](std::int64_t step) { return epoch_at(discovered, step); };
  std::vector<Cut> cuts;
  const auto add = [&](const std::string& name, std::int64_t step) { add_cut(cuts, discovered, name, step); };

  const Steps inside = saves_where(saves, [&](std::int64_t step) { return !ends.contains(step); });
  const Steps boundaries = saves_where(saves, [&](std::int64_t step) { return ends.contains(step); });
  const Steps inside_first = saves_where(inside, [&](std::int64_t step) { return epoch_of(step) == 1; });
  const Steps later = saves_where(inside.size() > inside_first.size() ? inside : boundaries,
                                  [&](std::int64_t step) { return epoch_of(step) > 1; });
  if (!later.empty()) {
    const Steps in_one =
        saves_where(later, [&](std::int64_t step) { return epoch_of(step) == epoch_of(later.front()); });
    add("later_epoch", in_one[in_one.size() / 2]);
  }
  if (!boundaries.empty()) add("epoch_end", boundaries.front());
  if (!inside_first.empty())
    add(ends.empty() ? "early" : "first_epoch", inside_first[ends.empty() ? 0 : inside_first.size() / 2]);
  if (saves.size() > 1) {
    const Steps twice{saves[(saves.size() - 1) / 3], saves[(2 * saves.size()) / 3]};
    cuts.push_back({"resume_of_a_resume", twice,
                    fmt::format("after step {}, and again after step {}", twice[0], twice[1])});
  }
  add("late", saves.back());
  if (const std::int64_t last = *discovered.saves.rbegin();
      discovered.shows_its_end && last + 1 < discovered.total)
    add("last_save", last);
  // A script that looks for its newest checkpoint may sort 9 after 10.
  if (picks_its_own(discovered) && discovered.another_digit && *discovered.another_digit <= saves.back())
    add("another_digit", *discovered.another_digit);
  if (const auto cut = cut_before_a_worse_score(discovered)) cuts.push_back(*cut);
  // After the last best, no better score comes.
  if (!discovered.best_saves.empty() && *discovered.best_saves.rbegin() <= saves.back())
    add("last_best", *std::ranges::lower_bound(saves, *discovered.best_saves.rbegin()));
  return cuts;
}

// Each of the other checkpoints gets its first cut before the chosen one gets its fourth.
void add_cuts_of_others(std::vector<Cut>& cuts, const Discovered& discovered) {
  constexpr std::size_t kMostOfEach = 3;
  const auto first = static_cast<std::ptrdiff_t>(std::min(cuts.size(), kMostOfEach));
  for (std::ptrdiff_t i = 0; i < std::ssize(discovered.others); ++i) {
    const Discovered& other = discovered.others[i];
    std::vector<Cut> own = one_of_each_kind(other);
    own.resize(std::min(own.size(), kMostOfEach));
    for (Cut& cut : own) {
      cut.name += fmt::format("_of_series_{}", i + 2);
      cut.place += ", with a resume from " + other.short_path(other.out / other.checkpoint);
      cut.other = &other;
    }
    cuts.insert(cuts.begin() + first + i, own.front());
    cuts.insert(cuts.end(), own.begin() + 1, own.end());
  }
}

}  // namespace

Cuts choose_cuts(const Discovered& discovered, std::size_t most) {
  Cuts cuts{.chosen = one_of_each_kind(discovered), .untested = impossible_cuts(discovered)};
  add_cuts_of_others(cuts.chosen, discovered);
  for (; cuts.chosen.size() > std::max<std::size_t>(most, 1); cuts.chosen.pop_back())
    cuts.untested.push_back(
        fmt::format("A cut {}, for which --budget left no time.", cuts.chosen.back().place));

  constexpr double kSecondsForFurtherCuts = 30;
  constexpr double kMostFurtherCuts = 4;
  cuts.of_a_kind = cuts.chosen.size();
  if (const auto cut = farthest_cut(discovered); cut && cuts.chosen.size() < most)
    cuts.chosen.push_back(*cut);
  const auto affordable =
      static_cast<std::size_t>(std::min(kSecondsForFurtherCuts / discovered.seconds, kMostFurtherCuts));
  for (const std::int64_t step :
       further_saves(usable_saves(discovered), cuts.chosen,
                     std::min(affordable, most - std::min(most, cuts.chosen.size()))))
    add_cut(cuts.chosen, discovered, fmt::format("step_{}", step), step);
  return cuts;
}

std::int64_t cut_to_pin(const Discovered& discovered) {
  const std::int64_t first = choose_cuts(discovered, 1).chosen.front().steps.front();
  const Steps saves = usable_saves(discovered);
  const bool has_one_name = discovered.checkpoint.find_first_of("*{") == std::string::npos;
  if (!picks_its_own(discovered) || has_one_name || saves.size() < 2) return first;
  if (discovered.another_digit && *discovered.another_digit <= saves.back()) return *discovered.another_digit;
  return std::max(first, saves[1]);
}

std::optional<Recurrence> recurrence_of(const Discovered& discovered, const Cuts& cuts) {
  if (!discovered.stop_at_total) return std::nullopt;
  std::int64_t latest = 0;
  for (const Cut& cut : std::span(cuts.chosen).first(cuts.of_a_kind)) {
    if (cut.steps.size() == 1 && !cut.total && cut.other == nullptr)
      latest = std::max(latest, cut.steps.front());
  }
  const Steps saves(discovered.saves.begin(), discovered.saves.end());
  std::set<std::int64_t> gaps;
  for (std::size_t i = 1; i < saves.size(); ++i) gaps.insert(saves[i] - saves[i - 1]);
  const std::int64_t interval = gaps.size() == 1 ? *gaps.begin() : 0;
  const std::int64_t epoch = discovered.steps_per_epoch().value_or(0);
  for (const std::int64_t period : {std::lcm(interval, epoch), interval, epoch}) {
    if (period > 0 && 2 * period <= latest) return Recurrence{period, latest};
  }
  return std::nullopt;
}

Case case_of(const Cut& cut) {
  const std::string title = fmt::format("A run that is cut {}{} continues bit for bit", cut.place,
                                        cut.place.find(',') != std::string::npos ? "," : "");
  const Words names{"first", "second", "third"};
  std::string text = fmt::format("title = {}\n\n[runs.whole]\n", to_json(title));
  const std::string total = cut.total ? fmt::format("total = {}\n", *cut.total) : "";
  text += total;
  for (std::size_t i = 0; i <= cut.steps.size(); ++i) {
    text += fmt::format("\n[runs.{}]\n", names.at(i));
    text += i > 0 ? fmt::format("resume = \"{}\"\n", names[i - 1]) : total;
    if (i < cut.steps.size()) text += fmt::format("stop = {}\n", cut.steps[i]);
  }
  text += fmt::format("\n[[expect]]\nrun = \"{}\"\ncontinues = \"whole\"\n", names.at(cut.steps.size()));
  const std::string name = "check/" + cut.name;
  return std::move(
      read_cases({name + ".toml", text, CaseInputs{}, true}, name, {}, expectation_kinds()).front());
}

}  // namespace ckptcheck
