#include "harness/judge/chance.h"

#include <algorithm>

#include "harness/judge/impact.h"

namespace ckptcheck {
namespace {

using Kind = Ground::Kind;

bool may_be_chance(const Ground& ground) {
  return ground.kind == Kind::kLossDiverged || ground.kind == Kind::kEndsOtherwise ||
         ground.kind == Kind::kFileDiffers;
}

}  // namespace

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
      judgement.rulings.replace(each.key,
                                {Disposition::kNoisy, "it did not differ when the resume was made again"});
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

}  // namespace ckptcheck
