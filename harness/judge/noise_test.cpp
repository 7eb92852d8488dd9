#include <gmock/gmock.h>

#include "harness/judge/census_differences.h"
#include "harness/judge/chance.h"
#include "harness/judge/records_test.h"
#include "harness/judge/suspects.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Kind = Ground::Kind;
using enum Component;
using enum Request;

// The weights move from 7 to 12 after the cut.
class AutoTolerance : public testing::Test, public Records {
 protected:
  AutoTolerance() { policy.measures_noise = true; }

  // Shifts a run's losses by this share, and its last weights by this share of their movement.
  static void shift(Record& run, double by) {
    for (LoggedLoss& each : run.metrics) each.loss = (1 + by) / double(each.step);
    set(run, "w", floats({1, static_cast<float>(double(run.stop) + (5 * by))}), {kWeights});
    if (!run.trace) return;
    for (std::int64_t step = run.start + 1; Step & each : run.trace->steps) {
      each.loss = (1 + by) / double(step++);
      each.gradients = Tree{{"w", Value(*each.loss)}};
    }
  }

  void add_noise(double level) {
    shift(whole, 0);
    shift(again, level);
    shift(third, -level);
    shift(later, level / 2);
    shift(second, 2 * level);
  }

  std::string verdict() {
    judgement = judged();
    return std::string(name_of(judgement.status()));
  }

  Kind kind() const { return judgement.grounds.at(0).kind; }

  Judgement judgement;
};

TEST_F(AutoTolerance, ATrainerThatRepeatsItselfIsStillJudgedBitForBit) {
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(asked, IsEmpty());
  EXPECT_FALSE(judgement.noise);
  shift(second, 1e-6);
  EXPECT_EQ(verdict(), "FAIL");
  EXPECT_THAT(asked,
              ElementsAre(kSecondControl, kThirdControl, kFourthControl, kFifthControl, kSixthControl));
}

TEST_F(AutoTolerance, ADifferenceThatIsSlightAtFirstNeedsSixControlsHoweverItGrows) {
  probe_all();
  for (Record* run : all()) shift(*run, 0);
  first.trace->steps.front().loss.value() *= 1 + 1e-6;
  first.trace->steps.front().gradients = Tree{{"w", Value(2.0)}};
  second.trace->steps.back().loss = 9;
  first.command = {"train", "--stop", "7"};
  EXPECT_EQ(verdict(), "ERROR");
  first.command = whole.command;
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  EXPECT_EQ(kind(), Kind::kNotRepeated);
  EXPECT_EQ(asked.size(), 5U);
  first.trace->steps.front().loss = 9;
  EXPECT_EQ(verdict(), "ERROR");
  EXPECT_THAT(asked, ElementsAre(kSecondControl));
}

TEST_F(AutoTolerance, ExperimentsMeasureTheNoiseWhereTwoControlsMayHaveAgreedByChance) {
  probe_all();
  for (Record* run : all()) shift(*run, 0);
  shift(second, 0.5);
  EXPECT_FALSE(expects_noise(trial, judged()));
  whole.trace->backend = "cuda";
  EXPECT_TRUE(expects_noise(trial, judged()));
  whole.trace->backend = "cpu";
  shift(first, 1e-6);
  EXPECT_TRUE(expects_noise(trial, judged()));
}

TEST_F(AutoTolerance, AnExactRestoreUnderSmallNoisePassesAndStatesTheNoise) {
  for (const bool traced : {false, true}) {
    if (traced) probe_all();
    add_noise(1e-4);
    ASSERT_EQ(verdict(), "PASS") << traced;
    EXPECT_THAT(asked, ElementsAre(kSecondControl, kThirdControl, kFourthControl));
    EXPECT_NEAR(judgement.noise.value().state.value().noise, traced ? 0.65e-4 : 1e-4, 1e-5);
    EXPECT_GT(judgement.noise.value().losses.value().noise, 1e-4);
  }
  policy.measures_noise = false;
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
}

TEST_F(AutoTolerance, TheLossOfAWindowsLastPassesCountsUnlessItsGradientsWerePending) {
  probe_all();
  add_noise(1e-4);
  for (Record* run : all()) {
    for (Step& step : run->trace->steps) step.inputs[kData]["batch/x (pass -2)"] = Value(1);
  }
  Step& resumed = second.trace->steps.front();
  resumed.loss = resumed.loss.value() / 2;
  resumed.window_was_open = true;
  EXPECT_EQ(verdict(), "FAIL");
  resumed.inputs[kData].erase("batch/x (pass -2)");
  EXPECT_EQ(verdict(), "PASS");
  resumed.window_was_open = false;
  EXPECT_EQ(verdict(), "FAIL");
}

TEST_F(AutoTolerance, NoiseThatOnlyALaterControlShowsIsNoFailure) {
  shift(second, 1e-5);
  shift(later, 1e-5);
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(AutoTolerance, AGapFarBeyondTheNoiseFailsAndASmallerOneIsInconclusive) {
  add_noise(1e-5);
  shift(second, 0.3);
  EXPECT_EQ(verdict(), "FAIL");
  EXPECT_EQ(kind(), Kind::kLossDiverged);
  shift(second, 2e-3);
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  EXPECT_EQ(kind(), Kind::kBeyondNoise);
  EXPECT_EQ(asked.back(), kSixthControl);
}

TEST_F(AutoTolerance, LargeNoiseNeverBecomesAWideTolerance) {
  for (const bool traced : {false, true}) {
    if (traced) probe_all();
    add_noise(traced ? 0.15 : 0.01);
    shift(second, 1e-6);
    EXPECT_EQ(verdict(), "INCONCLUSIVE");
    EXPECT_EQ(kind(), Kind::kTooNoisy);
  }
}

TEST_F(AutoTolerance, NoiseIsHeldAgainstHowFarTheWeightsMoveAndNotAgainstTheirSize) {
  add_noise(1e-4);
  set(first, "w", floats({1, 11.999F}), {kWeights});
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  EXPECT_EQ(kind(), Kind::kTooNoisy);
}

TEST_F(AutoTolerance, AnOptimizerThatWasNotRestoredFailsHoweverLittleItChanges) {
  probe_all();
  add_noise(1e-3);
  second.trace->start->state[kOptimizer]["m"] = Value(0);
  for (Record* run : all()) run->trace->end->state[kOptimizer]["m"] = Value(run->live.string());
  first.trace->end->state[kOptimizer]["m"] = Value(7);
  ASSERT_EQ(verdict(), "FAIL");
  EXPECT_EQ(judgement.grounds.front().lost.at(0).component, kOptimizer);
}

TEST_F(AutoTolerance, TheInputsOfAStepAreStillComparedExactly) {
  for (const auto& [component, key] : {std::pair{kData, "batch/0"}, {kSchedule, "rate/Adam/0"}}) {
    probe_all();
    add_noise(1e-3);
    second.trace->steps.back().inputs[component][key] = Value(1.0 / 12 + 1e-12);
    ASSERT_EQ(verdict(), "FAIL");
    EXPECT_EQ(judgement.grounds.front().causes.at(0).component, component);
  }
}

TEST_F(AutoTolerance, AParameterThatGetsNoGradientIsNoNoise) {
  probe_all();
  add_noise(1e-3);
  second.trace->steps.front().gradients = Tree{{"v", Value(1)}};
  EXPECT_EQ(verdict(), "FAIL");
}

TEST_F(AutoTolerance, AScriptThatIsNotSeededDoesNotPassHoweverCloseItsRunsAre) {
  for (const bool by_start : {true, false}) {
    probe_all();
    add_noise(1e-6);
    if (by_start) third.trace->start->state[kWeights]["w"] = Value(-1);
    if (!by_start) third.trace->steps.front().inputs[kData]["batch/0"] = Value(-1);
    EXPECT_EQ(verdict(), "INCONCLUSIVE");
    EXPECT_EQ(kind(), Kind::kNotReproducible);
  }
}

TEST_F(AutoTolerance, ASavedCounterOrRateOnWhichTheControlsAgreeGetsNoTolerance) {
  add_noise(1e-4);
  saved("samples", 700000, 1200001, 1200000);
  EXPECT_EQ(verdict(), "FAIL");
  saved("samples", 0, 0, 0);
  saved("lr", 0.5, 0.30001, 0.3);
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
}

TEST_F(AutoTolerance, ALostBestScoreFailsAlthoughItVariesBetweenTheControls) {
  add_noise(1e-5);
  saved("best", 0.25, 0.250002, 0.25);
  set(third, "best", Value(0.250001));
  EXPECT_EQ(verdict(), "PASS");
  set(second, "best", Value(0.27));
  EXPECT_EQ(verdict(), "FAIL");
  EXPECT_EQ(judgement.rulings.all().at("best").disposition, Disposition::kLost);
}

TEST_F(AutoTolerance, ANumberThatExperimentsMayClearDoesNotHideThatTheNoiseIsTooLarge) {
  add_noise(0.05);
  saved("meter", 3, 4, 9);
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  EXPECT_EQ(kind(), Kind::kTooNoisy);
}

TEST_F(AutoTolerance, ACountInAFloatTensorMustBeExact) {
  add_noise(1e-4);
  for (Record* run : all())
    set(*run, "seen", floats({run == &first ? 700.0F : run == &second ? 1201.0F : 1200.0F}));
  EXPECT_EQ(verdict(), "FAIL");
}

TEST_F(AutoTolerance, ADurationIsLeftOutAndNamed) {
  add_noise(1e-5);
  saved("seconds", 1.0, 0.4, 2.0);
  set(third, "seconds", Value(2.1));
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_TRUE(judgement.rulings.all().at("seconds").is_listed);
}

TEST_F(AutoTolerance, OneSmallTensorCannotHideBehindTheOthers) {
  add_noise(1e-5);
  for (Record* run : all()) set(*run, "average", floats({run == &first ? 1.0F : 2.0F}));
  set(third, "average", floats({2.00001F}));
  set(second, "average", floats({1.5}));
  EXPECT_EQ(verdict(), "FAIL");
  set(third, "average", floats({1.7F}));
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
}

TEST_F(AutoTolerance, AFrozenTensorMustKeepEveryBit) {
  add_noise(1e-4);
  for (Record* run : all()) set(*run, "frozen", floats({run == &second ? 1.0000001F : 1.0F}));
  EXPECT_EQ(verdict(), "FAIL");
}

TEST_F(AutoTolerance, ARunThatTrainsAgainFromTheStartIsFoundUnderNoise) {
  second.metrics = whole.metrics;
  add_noise(1e-4);
  EXPECT_EQ(verdict(), "FAIL");
}

TEST(CarriedOver, AValueMustHaveItsParentsBitsOrNotExistYetUnderAnyName) {
  const auto with = [](std::string at, LiveValues values) {
    return Record{
        .censuses = {std::make_shared<Census>(Census{.looks = {{std::move(at), std::move(values)}}})}};
  };
  const Record parent = with(
      "end", {{"/kept", "tensor a"}, {"/lost", "tensor b"}, {"/loss", "tensor c"}, {"/ema/w", "tensor d"}});
  const Record resumed =
      with("cut", {{"/kept", "tensor a"}, {"/lost", "tensor 0"}, {"/ema", "object"}, {"/ema/w", "tensor 0"}});
  const Record control = with("update 12", {{"/ema", "@step()/self"}});
  EXPECT_THAT(
      carried_over({{"/kept"}, {"/lost"}, {"/loss"}, {"/ema/lazy"}, {"step()/self/w"}, {"step()/out"}},
                   resumed, parent, control),
      ElementsAre("/kept", "/loss", "step()/out"));
  EXPECT_THAT(carried_over({{"/kept"}, {"/loss"}}, resumed, Record{}, control), ElementsAre("/loss"));
}

}  // namespace
}  // namespace ckptcheck
