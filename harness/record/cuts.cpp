#include "harness/record/cuts.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

namespace ckptcheck {
namespace {

bool starts_with(const Trace& resumed, const State& state, Component component) {
  const auto part = state.find(component);
  if (!resumed.start || part == state.end() || part->second.empty()) return false;
  return std::ranges::all_of(part->second, [&](const auto& entry) {
    const Value* started = value_in(resumed.start->state, component, entry.first);
    return started != nullptr && *started == std::get<Value>(entry.second);
  });
}

// A step that the scaler skipped leaves the weights as they were, so only the scaler shows which side of it a
// save was on.
bool starts_before_skipping(const Trace& resumed, const Step& step) {
  return !step.loss && starts_with(resumed, step.inputs, Component::kScaler);
}

bool update_the_same_weights(const Step& some, const Step& other) {
  const auto own = some.after.state.find(Component::kWeights);
  return own == some.after.state.end() || std::ranges::any_of(own->second, [&](const auto& entry) {
           return value_in(other.after.state, Component::kWeights, entry.first) != nullptr;
         });
}

// Where optimizers take turns, a resume that has lost the weights of one cannot show that it began before
// that one's update.
std::int64_t past_lost_weights(const Trace& ended, const Trace& resumed, std::int64_t matched) {
  const auto earlier = std::span(ended.steps).first(matched) | std::views::reverse;
  bool may_have_saved = false;
  for (const Look& look : ended.looks) {
    if (!std::cmp_equal(look.updates, matched)) continue;
    if (starts_with(resumed, look.state, Component::kWeights))
      return matched;  // though clipped since their update
    may_have_saved = true;
  }
  std::int64_t updates = matched;
  for (const Step& next : std::span(ended.steps).subspan(matched)) {
    const auto last =
        std::ranges::find_if(earlier, [&](const Step& each) { return update_the_same_weights(next, each); });
    // Weights that were never loaded look like those that were never updated.
    const bool may_be_before =
        last == earlier.end() ? may_have_saved : starts_with(resumed, last->after.state, Component::kWeights);
    if (last == earlier.begin() || may_be_before) break;
    ++updates;
  }
  return updates;
}

// The last update after which the weights were those that the resumed run started with.
std::optional<std::int64_t> update_with_weights(const Trace& ended, const Trace& resumed) {
  for (std::int64_t updates = std::ssize(ended.steps); updates > 0; --updates) {
    const Step& step = ended.steps[updates - 1];
    // The script may have gone back to its best weights before it saved.
    const bool had_them = starts_with(resumed, step.after.state, Component::kWeights) ||
                          std::ranges::any_of(ended.looks, [&](const Look& look) {
                            return std::cmp_equal(look.updates, updates) &&
                                   starts_with(resumed, look.state, Component::kWeights);
                          });
    if (had_them && !starts_before_skipping(resumed, step)) return past_lost_weights(ended, resumed, updates);
  }
  return std::nullopt;
}

// A log that was written again from its start does not show where the resume began.
std::optional<std::int64_t> step_logged_before(const Record& ended, const Record& resumed) {
  std::optional<std::int64_t> last;
  for (const LoggedLoss& each : ended.metrics) {
    if (!resumed.metrics.empty() && each.step > ended.start && each.step < resumed.metrics.front().step)
      last = each.step;
  }
  return last;
}

}  // namespace

Record up_to_update(Record run, std::int64_t updates, std::int64_t step) {
  run.stop = step;
  if (!run.trace) return run;
  const auto trim = [&](Trace& trace) {
    if (std::ssize(trace.steps) > updates) trace.steps.resize(updates);
    if (!trace.probe && !trace.steps.empty()) trace.end = trace.steps.back().after;
  };
  trim(*run.trace);
  std::for_each(run.other_ranks.begin(), run.other_ranks.end(), trim);
  run.due_updates = run.updates();
  return run;
}

Censuses counted_from_earlier(const Censuses& censuses, std::int64_t updates) {
  constexpr std::string_view kUpdate = "update ";
  Censuses corrected;
  for (const auto& each : censuses) {
    Census census = *each;
    census.updates -= updates;
    for (Census::Look& look : census.looks) {
      if (look.at.starts_with(kUpdate))
        look.at = fmt::format("{}{}", kUpdate, std::stoll(look.at.substr(kUpdate.size())) - updates);
    }
    corrected.push_back(std::make_shared<const Census>(std::move(census)));
  }
  return corrected;
}

Record up_to_step(const Record& run, std::int64_t step) {
  Record part = run;
  if (part.trace) part.trace->end.reset();
  for (Trace& rank : part.other_ranks) rank.end.reset();
  return up_to_update(std::move(part), run.updates() * (step - run.start) / run.steps(), step);
}

Record up_to_actual_cut(const Record& ended, const Record& resumed, std::int64_t step_at_save,
                        bool saves_to_one_path) {
  const std::optional<std::int64_t> named = ended.files.at(ended.last_save.value()).step;
  const auto matched =
      ended.trace && resumed.trace ? update_with_weights(*ended.trace, *resumed.trace) : std::nullopt;
  if (ended.is_probed()) {
    const std::int64_t updates = ended.updates();
    // A resumed run may save the step that it loaded once more, from inside its first step.
    if (!matched && ended.start > 0 && named == ended.start && resumed.trace && ended.trace->start &&
        starts_with(*resumed.trace, ended.trace->start->state, Component::kWeights))
      return up_to_update(ended, 0, ended.start);
    if (!matched || updates == 0 || *matched == updates) return ended;
    const std::int64_t step = ended.start + (*matched * ended.steps() + updates - 1) / updates;
    return saves_to_one_path || named == step ? up_to_update(ended, *matched, step) : ended;
  }
  std::optional<std::int64_t> step = matched ? ended.start + *matched : step_logged_before(ended, resumed);
  if (named || (!saves_to_one_path && step < step_at_save)) step.reset();
  return up_to_update(ended, step.value_or(ended.stop) - ended.start, step.value_or(ended.stop));
}

}  // namespace ckptcheck
