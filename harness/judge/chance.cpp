#include "harness/judge/chance.h"

#include <algorithm>

#include "harness/judge/impact.h"
#include "harness/judge/ranks.h"

namespace ckptcheck {
namespace {

using Kind = Ground::Kind;

bool may_be_chance(const Ground& ground) {
  return ground.kind == Kind::kLossDiverged || ground.kind == Kind::kEndsOtherwise ||
         ground.kind == Kind::kFileDiffers;
}

Ruling not_repeated() { return {Disposition::kNoisy, "it did not differ when the resume was made again"}; }

}  // namespace

bool expects_noise(const Trial& trial, const Judgement& judgement) {
  return judgement.is_noisy || trial.whole().is_on_a_device() ||
         std::ranges::any_of(judgement.ranks, [&](const RankComparison& rank) {
           return !rank.found.empty() && is_computed(rank.found.front()) &&
                  rank.found.front().step <= trial.runs.front()->updates();
         });
}

bool doubt_if_chance(const Experiment& again, const Laboratory& laboratory, Judgement& judgement) {
  if (!judgement.noise || judgement.grounds.empty() || !may_be_chance(judgement.grounds.front()))
    return false;
  const ExperimentResult* result = laboratory.run(again);
  if (result == nullptr || result->impact.effect != Effect::kNone) return false;
  const Ground first = judgement.grounds.front();
  const bool is_of_a_file = first.kind == Kind::kFileDiffers;
  if (is_of_a_file && std::ranges::any_of(lost_copies(judgement), [&](const std::string& key) {
        return contains(result->copies, key);
      }))
    return false;

  for (const Ground& ground : judgement.grounds) {
    for (const Difference& each : may_be_chance(ground) ? ground.differences : Differences{})
      judgement.rulings.replace(each.key, not_repeated());
  }
  judgement.remains.clear();
  Noise& noise = *judgement.noise;
  const bool is_of_the_loss = first.kind == Kind::kLossDiverged;
  noise.excess = {is_of_the_loss ? "the loss" : "the last checkpoint",
                  (is_of_the_loss ? noise.losses : noise.state).value_or(Noise::Level{})};
  judgement.grounds = {{.kind = Kind::kBeyondNoise,
                        .run = first.run,
                        .differences = is_of_a_file ? first.differences : Differences{}}};
  return true;
}

bool is_in_first_steps(const Impact& impact, std::int64_t cut) {
  constexpr std::int64_t kFirstSteps = 3;
  return impact.step <= cut + kFirstSteps;
}

const ExperimentResult* exact_repeat_of(Experiment resume, const Impact& impact, std::int64_t cut,
                                        const Laboratory& laboratory) {
  constexpr int kRepeats = 2;
  if (!laboratory.may_be_noisy || !impact.begins_in_arithmetic) return nullptr;
  for (int made = 0; made < kRepeats; ++made, ++resume.repeat) {
    const ExperimentResult* result = laboratory.run(resume);
    if (result == nullptr || result->impact.effect == Effect::kNone) return result;
    // Only in the first steps of a process would chance strike twice at the same one.
    if (result->impact.step == impact.step && !is_in_first_steps(impact, cut)) break;
  }
  return nullptr;
}

bool doubt_if_not_repeated(const Impact& impact, const Trial& trial, const Laboratory& laboratory,
                           Judgement& judgement) {
  const Ground first = judgement.grounds.front();
  if (first.kind != Kind::kDiverged ||
      exact_repeat_of({Experiment::Kind::kResume}, impact, trial.runs.at(first.run)->start, laboratory) ==
          nullptr)
    return false;
  for (const auto& [key, ruling] : judgement.rulings.all()) {
    if (ruling.disposition == Disposition::kLost) judgement.rulings.replace(key, not_repeated());
  }
  judgement.grounds = {
      {.kind = Kind::kNotRepeated, .run = first.run, .step = impact.step, .causes = first.causes}};
  return true;
}

}  // namespace ckptcheck
