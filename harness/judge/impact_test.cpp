#include "harness/judge/impact.h"

#include <gmock/gmock.h>

#include <cstdint>

#include "harness/judge/records_test.h"

namespace ckptcheck {
namespace {

using Kind = Ground::Kind;
using testing::ElementsAre;
using testing::HasSubstr;

class Impacts : public testing::Test, public Records {
 protected:
  Impacts() { trial = {Question::kExperiment, {&first, &second}, {&whole}}; }

  Impact of(const Ground& ground) const { return impact_of(Judgement{.grounds = {ground}}, trial); }
};

TEST_F(Impacts, OnlyADifferenceThatWasShownCountsAsAnEffect) {
  struct Case {
    Kind kind;
    Effect effect;
    std::int64_t step;
  };
  for (const auto& [kind, effect, step] :
       {Case{Kind::kRetrains, Effect::kStopping, 12}, Case{Kind::kNotRestored, Effect::kTraining, 8},
        Case{Kind::kEndsOtherwise, Effect::kTraining, 10},
        Case{Kind::kOtherEvaluation, Effect::kEvaluation, 10}, Case{Kind::kTooNoisy, Effect::kUnclear, 0},
        Case{Kind::kBeyondNoise, Effect::kUnclear, 0}, Case{Kind::kNotFinite, Effect::kNone, 10}}) {
    const Impact impact = of({.kind = kind, .run = 1, .step = 10});
    EXPECT_EQ(impact.effect, effect) << static_cast<int>(kind);
    EXPECT_EQ(impact.step, step) << static_cast<int>(kind);
  }
}

TEST_F(Impacts, ANumberThatACheckpointMerelyKeepsIsNoEffectButWeightsBesideItAre) {
  const Difference mean{Difference::Kind::kValues, "mean"};
  Judgement judgement{.grounds = {{.kind = Kind::kCounterRestarted, .differences = {mean}}},
                      .copies = {"mean"}};
  EXPECT_EQ(impact_of(judgement, trial).effect, Effect::kNone);

  judgement.grounds.push_back({.kind = Kind::kFileDiffers,
                               .differences = {mean, {Difference::Kind::kValues, "w"}},
                               .file = "best.pt"});
  EXPECT_EQ(impact_of(judgement, trial).effect, Effect::kFiles);
  EXPECT_EQ(impact_of(judgement, trial).detail, "best.pt");
  EXPECT_THAT(lost_copies(judgement), ElementsAre("mean"));
}

TEST_F(Impacts, AResumeThatLogsNothingStoppedAtItsCut) {
  second.metrics.clear();
  EXPECT_EQ(of({.kind = Kind::kWrongLoggedSteps}).step, 7);
}

TEST_F(Impacts, AnEarlyStopIsGivenInUpdatesIfNoEarlierRunShowsHowManyAStepHas) {
  probe_all();
  again.trace->steps.resize(9);
  trial.runs = {&again};
  EXPECT_EQ(of({.kind = Kind::kWrongUpdates}).step, 9);

  first.trace->steps.clear();
  trial.runs = {&first, &second};
  EXPECT_THAT(of({.kind = Kind::kWrongUpdates}).detail, HasSubstr("the resumed one after step 5"));
}

}  // namespace
}  // namespace ckptcheck
