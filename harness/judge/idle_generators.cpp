#include "harness/judge/idle_generators.h"

#include <algorithm>

#include "harness/judge/lost_state.h"

namespace ckptcheck {

IdleGenerators::IdleGenerators(const Trial& trial) : trial_(trial) {
  const auto note = [&](const State& state, std::size_t rank) {
    if (!state.contains(Component::kRng)) return;
    for (const auto& [name, leaf] : state.at(Component::kRng)) {
      // What follows the space is a position or a cached draw.
      if (const auto* hash = std::get<Value>(leaf).as<std::string>())
        generators_[hash->substr(0, hash->find(' '))].emplace(rank, name);
    }
  };
  for (const Record* run : trial.runs) {
    for (std::size_t rank = 0; run->is_probed() && rank < run->ranks().size(); ++rank) {
      const Trace& trace = *run->ranks()[rank];
      for (const Step& step : trace.steps) {
        note(step.inputs, rank);
        note(step.after.state, rank);
      }
      for (const Look& look : trace.looks) note(look.state, rank);
      if (trace.end) note(trace.end->state, rank);
    }
  }
  generators_.erase("");
}

bool IdleGenerators::was_restored_and_is_shared(const Label& label) const {
  if (!knows(label)) return false;
  const auto [known, is_new] = restored_.try_emplace(label.generator);
  if (!is_new) return known->second;
  const Lineage& runs = trial_.runs;
  return known->second = std::ranges::any_of(generators_.at(label.generator), [&](const auto& generator) {
           const auto& [rank, name] = generator;
           bool holds = contains({"torch", "python", "numpy"}, name) || name.starts_with("cuda:");
           for (std::size_t run = 1; holds && run < runs.size(); ++run) {
             holds = rank < std::min(runs[run]->ranks().size(), runs[run - 1]->ranks().size()) &&
                     was_restored(name, *runs[run]->ranks()[rank], *runs[run - 1]->ranks()[rank]);
           }
           return holds;
         });
}

}  // namespace ckptcheck
