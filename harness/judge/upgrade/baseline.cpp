#include "harness/judge/upgrade/baseline.h"

#include <algorithm>
#include <cmath>

#include "harness/judge/divergence.h"
#include "harness/judge/live_state.h"
#include "harness/judge/upgrade/losses.h"
#include "harness/judge/upgrade/saved_values.h"
#include "harness/judge/upgrade/variables.h"

namespace ckptcheck {
namespace {

void note_differences(const State& own, const State& usual, std::set<std::string>& labels) {
  for (const Divergence& each : compare_states(own, usual, 0, Phase::kStart)) {
    for (const Difference& difference : each.differences)
      labels.insert(label_of(each.component, difference.key));
  }
}

// What a run starts with and what its steps are given. Its results are measured, not marked.
void note_unstable_labels(const Record& other, const Record& continued, std::set<std::string>& labels) {
  for (std::size_t rank = 0; rank < std::min(other.ranks().size(), continued.ranks().size()); ++rank) {
    const Trace& own = *other.ranks()[rank];
    const Trace& usual = *continued.ranks()[rank];
    if (own.start && usual.start) note_differences(own.start->state, usual.start->state, labels);
    for (std::size_t i = 0; i < std::min(own.steps.size(), usual.steps.size()); ++i)
      note_differences(own.steps[i].inputs, usual.steps[i].inputs, labels);
  }
}

void measure_losses(const Record& other, const Record& continued, Baseline& baseline) {
  for (std::size_t rank = 0; rank < std::max<std::size_t>(continued.ranks().size(), 1); ++rank) {
    const Losses own = losses_of(other, rank);
    for (const auto& [step, loss] : losses_of(continued, rank)) {
      const double gap = own.contains(step) ? distance(Value(own.at(step)), Value(loss)).value() : 0;
      if (gap > 0) baseline.loss_noise[step] = std::max(baseline.loss_noise[step], gap);
    }
  }
}

// A number that differs although the training does not is a time or an id, and no noise would bound it.
void measure_values(const Record& other, const Tree& usual, bool is_alike, Baseline& baseline) {
  const Tree own = saved_values(other, baseline.state_files).tree;
  for (const auto& [key, leaf] : usual) {
    const auto found = own.find(key);
    const std::optional<double> gap = found != own.end() ? distance(found->second, leaf) : std::nullopt;
    if (gap == 0.0) continue;
    if (!gap || !is_float(leaf) || is_alike) {
      if (gap) baseline.unstable.insert(key);
    } else if (std::isfinite(*gap)) {  // a run that blew up has measured nothing, and excuses nothing
      baseline.noise[key] = std::max(baseline.noise[key], *gap);
    }
  }
}

}  // namespace

bool train_alike(const Record& a, const Record& b, const Baseline& baseline) {
  if (a.updates() != b.updates() || a.counted_steps != b.counted_steps) return false;
  const auto is_same = [](const auto& one, const auto& other) {
    return one.first == other.first && Value(one.second) == Value(other.second);
  };
  if (!std::ranges::equal(losses_of(a, 0), losses_of(b, 0), is_same)) return false;
  const Tree own = saved_values(a, baseline.state_files).tree;
  return std::ranges::all_of(saved_values(b, baseline.state_files).tree, [&](const auto& entry) {
    const auto* tensor = std::get_if<Tensor>(&entry.second);
    const auto found = own.find(entry.first);
    return tensor == nullptr || tensor->elements() < 2 || !is_float(entry.second) || found == own.end() ||
           distance(found->second, entry.second) == 0.0;
  });
}

void measure_baseline(const PinnedRuns& runs, Baseline& baseline) {
  const Record& continued = *runs.continued;
  const Tree usual = saved_values(continued, baseline.state_files).tree;
  for (const Record* other : {runs.repeat, runs.rounded}) {
    if (other == nullptr) continue;
    note_unstable_labels(*other, continued, baseline.unstable);
    measure_losses(*other, continued, baseline);
    measure_values(*other, usual, other == runs.repeat && train_alike(*other, continued, baseline), baseline);
  }
  baseline.variables = restored_variables(runs, saved_files(*runs.saver, baseline.state_files).tree);
  if (continued.censuses.empty()) return;
  const Value* precision = continued.censuses.front()->notes.find("precision");
  if (precision != nullptr && precision->as<std::string>() != nullptr)
    baseline.precision = *precision->as<std::string>();
}

}  // namespace ckptcheck
