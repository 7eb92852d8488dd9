#include "harness/discover/resume_evidence.h"

#include <algorithm>
#include <ranges>

#include "harness/compare/compare.h"
#include "harness/record/contents.h"

namespace ckptcheck {
namespace {

std::size_t count_unequal(const State& some, const State& other, Component component) {
  const auto own = some.find(component);
  if (own == some.end()) return 0;
  return std::ranges::count_if(own->second, [&](const auto& each) {
    const Value* value = value_in(some, component, each.first);
    const Value* expected = value_in(other, component, each.first);
    return value != nullptr && (expected == nullptr || *value != *expected);
  });
}

bool is_equal(const State& some, const State& other, Component component) {
  return some.contains(component) ? count_unequal(some, other, component) == 0 : !other.contains(component);
}

// Of the numbers that only grow in a fresh run and begin higher in the resumed one: how far each is past its
// value after the cut.
std::set<std::int64_t> leads_of_counters(const Sightings& resumed, const Sightings& fresh, std::int64_t cut) {
  const auto after_cut = fresh.counters.upper_bound(cut);
  if (resumed.counters.empty() || after_cut == fresh.counters.end()) return {};
  const auto only_grows = [&](const std::string& name) {
    std::int64_t before = 0;
    return std::ranges::all_of(std::views::values(fresh.counters), [&](const Counters& counters) {
      return counters.contains(name) && std::exchange(before, counters.at(name)) <= counters.at(name);
    });
  };
  std::set<std::int64_t> leads;
  for (const auto& [name, value] : resumed.counters.begin()->second) {
    if (!only_grows(name)) continue;
    const std::int64_t first = fresh.counters.begin()->second.at(name);
    const std::int64_t due = after_cut->second.at(name);
    if (due > first && value > first) leads.insert(value - due);
  }
  return leads;
}

}  // namespace

bool seeds_itself(const RunResult& some, const RunResult& other) {
  const std::int64_t steps = std::min(some.updates(), other.updates());
  for (std::int64_t i = 0; i < steps; ++i) {
    const Step& step = some.trace->steps[i];
    const State& expected = other.trace->steps[i].after.state;
    // From the same weights and batches, only noisy arithmetic leads to other weights.
    const auto& start = some.trace->start;
    const auto& other_start = other.trace->start;
    const bool has_same_inputs = start && other_start && step.inputs.contains(Component::kData) &&
                                 is_equal(start->state, other_start->state, Component::kWeights) &&
                                 is_equal(step.inputs, other.trace->steps[i].inputs, Component::kData);
    if (!has_same_inputs && !is_equal(step.after.state, expected, Component::kWeights)) return false;
    for (const auto& [where, generators] : step.drew) {
      for (const std::string& name : generators) {
        const Value* own = value_in(step.after.state, Component::kRng, name);
        const Value* others = value_in(expected, Component::kRng, name);
        if (own != nullptr && others != nullptr && *own != *others) return false;
      }
    }
  }
  return steps > 0;
}

bool counts_on(const Sightings& resumed, const Sightings& fresh, std::int64_t cut) {
  return std::ranges::any_of(leads_of_counters(resumed, fresh, cut),
                             [](std::int64_t lead) { return lead <= 1; });
}

bool counts_on_exactly(const Sightings& resumed, const Sightings& fresh, std::int64_t cut) {
  const std::set<std::int64_t> leads = leads_of_counters(resumed, fresh, cut);
  return leads.contains(0) && !leads.contains(-1) && !leads.contains(1);
}

bool loads_optimizer(const RunResult& resumed, const RunResult& fresh) {
  return resumed.trace && resumed.trace->start && fresh.trace && fresh.trace->start &&
         !is_equal(resumed.trace->start->state, fresh.trace->start->state, Component::kOptimizer);
}

LostValues values_lost(const RunResult& resumed, const RunResult& parent) {
  if (!parent.trace || !parent.trace->end) return {};
  const State none;
  const State& start = resumed.trace && resumed.trace->start ? resumed.trace->start->state : none;
  return {count_unequal(parent.trace->end->state, start, Component::kWeights),
          count_unequal(parent.trace->end->state, start, Component::kOptimizer)};
}

bool has_read(const Sightings& seen, const RunResult* run, const fs::path& save) {
  const auto is_of_it = [&](const fs::path& path) { return is_inside(path, save); };
  return std::ranges::any_of(seen.reads, is_of_it) ||
         (run != nullptr && std::ranges::any_of(run->opened, [&](const std::string& file) {
            return is_of_it(run->live / file);
          }));
}

bool is_a_copy(const Series& series, const Series& original, const Observed& observed) {
  const auto& [step, path] = *series.saves.rbegin();
  if (!series.is_saved_with(original) || step != original.saves.rbegin()->first) return false;
  const Contents own = read_contents(observed.place_of(path), "", {});
  const Contents other = read_contents(observed.place_of(original.saves.at(step)), "", {});
  return own.holds_tensors && compare(own.tree, other.tree).empty();
}

}  // namespace ckptcheck
