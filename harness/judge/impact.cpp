#include "harness/judge/impact.h"

#include <algorithm>

#include "harness/judge/ranks.h"
#include "harness/judge/steps.h"

namespace ckptcheck {
namespace {

using Kind = Ground::Kind;

// A run that stops early does not tell how many steps its updates were.
std::int64_t step_after(std::int64_t updates, const Trial& trial) {
  const Record& first = *trial.runs.front();
  const std::int64_t made = first.updates();
  if (trial.runs.size() == 1 || made == 0) return updates;
  return (updates * first.steps() + made - 1) / made;
}

Impact stopping(const Trial& trial) {
  const auto last_of = [&](const Lineage& runs) {
    const Record& run = *runs.back();
    if (run.trace) return step_after(cuts_of(runs).back() + run.updates(), trial);
    return run.metrics.empty() ? run.start : run.metrics.back().step;
  };
  const std::int64_t own = last_of(trial.runs);
  const std::int64_t usual = last_of(trial.control);
  return {Effect::kStopping, std::min(own, usual),
          fmt::format("an unbroken run stops after step {}, and the resumed one after step {}", usual, own)};
}

Impact impact_of(const Ground& ground, const Judgement& judgement, const Trial& trial) {
  switch (ground.kind) {
    case Kind::kWrongUpdates:
    case Kind::kWrongLoggedSteps:
    case Kind::kRetrains:
      return stopping(trial);
    case Kind::kNotRestored:
    case Kind::kDiverged:
      if (ground.causes.empty()) return {Effect::kTraining, trial.runs.at(ground.run)->start + 1};
      return {.effect = Effect::kTraining,
              .step = step_after(ground.causes.front().step, trial),
              .begins_in_arithmetic = ground.lost.empty() && std::ranges::all_of(ground.causes, is_computed)};
    case Kind::kLossDiverged:
    case Kind::kEndsOtherwise:
      return {.effect = Effect::kTraining, .step = ground.step, .begins_in_arithmetic = judgement.is_noisy};
    case Kind::kOtherEvaluation:
      return {Effect::kEvaluation, ground.step};
    case Kind::kFileDiffers:
    case Kind::kCounterRestarted:
      if (std::ranges::all_of(ground.differences,
                              [&](const Difference& each) { return judgement.copies.contains(each.key); }))
        return {};
      return {Effect::kFiles, ground.step, ground.file.empty() ? "the last checkpoint" : ground.file};
    case Kind::kTooNoisy:
    case Kind::kBeyondNoise:
    case Kind::kNotRepeated:
      return {Effect::kUnclear, 0, "the noise is too large to judge"};
    case Kind::kNotFinite:
      return {Effect::kNone, ground.step};
    default:
      return {Effect::kUnclear, ground.step, "its runs could not be compared"};
  }
}

}  // namespace

Impact impact_of(const Judgement& judgement, const Trial& trial) {
  Impact found;
  for (const Ground& ground : judgement.grounds) {
    if (found.effect == Effect::kNone) found = impact_of(ground, judgement, trial);
  }
  return found;
}

Words lost_copies(const Judgement& judgement) {
  Words keys;
  for (const Ground& ground : judgement.grounds) {
    for (const Difference& each : ground.kind == Kind::kFileDiffers ? ground.differences : Differences{}) {
      if (judgement.copies.contains(each.key)) keys.push_back(each.key);
    }
  }
  return keys;
}

}  // namespace ckptcheck
