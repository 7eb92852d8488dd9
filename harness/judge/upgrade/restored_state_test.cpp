#include "harness/judge/upgrade/restored_state.h"

#include <gmock/gmock.h>

#include <cmath>
#include <optional>
#include <string>

#include "harness/judge/upgrade/pinned_test.h"

namespace ckptcheck::upgrade_test {
namespace {

using enum Observer;

const Words& restored_labels() {
  static const Words kLabels{"weights/fc.bias",
                             "buffers/bn.running_mean",
                             "optimizer/fc.weight/exp_avg",
                             "optimizer/fc.weight/step",
                             "ema/fc.weight",
                             "schedule/Decay/at",
                             "scaler/growth",
                             "rng/torch"};
  return kLabels;
}

// A buffer that training never changes.
Pinned with_a_mask(bool is_saved) {
  const Tensor mask = floats({0, 1, 1});
  Pinned pin;
  for (Record* run : {&pin.saver, &pin.pinned, &pin.today}) put(start_of(*run), "buffers/mask", shown(mask));
  if (is_saved) store(pin.saver, "model/mask", mask);
  return pin;
}

TEST(UpgradeStart, UnchangedCodePassesAndSaysWhatWasNotSeen) {
  EXPECT_EQ(Pinned(kProbe).reach(), "PASS");
  EXPECT_EQ(Pinned(kOwnTrace).reach(), "PASS");
  EXPECT_EQ(Pinned(kLog).reach(), "PASS without data, restored state");
}

TEST(UpgradeStart, AComponentThatStartsAfreshFailsEvenIfTheLossesAgreeUnlessItIsIgnored) {
  for (const Observer observer : {kProbe, kOwnTrace}) {
    for (const std::string& label : restored_labels()) {
      Pinned pin(observer);
      pin.starts(label, pin.initial(label));
      EXPECT_EQ(pin.verdict(label), "FAIL lost " + label + "; lost");
      EXPECT_EQ(pin.ignoring(label).verdict(label), "PASS; declared");
    }
  }
}

TEST(UpgradeStart, AValueOnWhichTwoPinnedResumesDisagreedIsNotHeldAgainstToday) {
  for (const std::string& label : restored_labels())
    EXPECT_EQ(Pinned().starts(label, "other").unstable(label).verdict(), "PASS") << label;
}

TEST(UpgradeStart, IgnoringAWeightDoesNotExcuseTheLossesThatItChanges) {
  EXPECT_EQ(Pinned().starts("weights/fc.bias", "other").ignoring("weights/fc.bias").loss_off(5).verdict(),
            "FAIL other loss at 5");
}

TEST(UpgradeStart, ALostStepCounterIsTheOnlyCauseOfTheBatchesThatFollowFromIt) {
  Pinned pin(kOwnTrace);
  pin.today.trace.value().start.value().step = 0;
  EXPECT_EQ(pin.given(5, "data/samples", 1).verdict(), "FAIL lost step/step");
}

TEST(UpgradeStart, StateThatTodaysResumeLacksIsJudgedByItsComponent) {
  const auto lacking = [](const std::string& label) { return Pinned().starts(label, {}).reach(); };
  EXPECT_EQ(lacking("optimizer/fc.weight/exp_avg"), "FAIL lost optimizer/fc.weight/exp_avg");
  EXPECT_EQ(lacking("weights/fc.bias"), "INCONCLUSIVE lost fc.bias (undeclared)");
  EXPECT_EQ(lacking("buffers/bn.running_mean"), "INCONCLUSIVE lost bn.running_mean (undeclared)");
  // A refactor may keep these where the probe does not look. The last save and the losses still agree.
  EXPECT_EQ(lacking("ema/fc.weight"), "PASS without the restored ema/fc.weight");
  EXPECT_EQ(lacking("rng/torch"), "PASS without the restored rng/torch");
  EXPECT_EQ(lacking("schedule/Decay/at"), "PASS");
}

TEST(UpgradeStart, ATensorThatTheCodeBuildsIsJudgedThroughTheLosses) {
  Pinned pin = with_a_mask(false).starts("buffers/mask", shown(floats({0, 1, 2})));
  EXPECT_EQ(pin.verdict("buffers/mask"), "PASS; inert");
  ASSERT_EQ(pin.loss_off(5).verdict("buffers/mask"), "FAIL other loss at 5; no ruling");
  EXPECT_EQ(pin.judgement.grounds.front().detail, "buffers/mask");
}

TEST(UpgradeStart, AConstantThatTheCheckpointHoldsMustBeExactIfTodaysModelStillHasIt) {
  EXPECT_EQ(with_a_mask(true).starts("buffers/mask", shown(floats({0, 1, 2}))).verdict(),
            "FAIL lost buffers/mask");
  for (const bool is_saved : {false, true})
    EXPECT_EQ(with_a_mask(is_saved).starts("buffers/mask", {}).reach(), "PASS");
}

TEST(UpgradeStart, WithoutTheFirstRunsStartEveryTensorCountsAsRestored) {
  Pinned pin = with_a_mask(false).starts("buffers/mask", shown(floats({0, 1, 2})));
  pin.saver.trace.value().start.reset();
  EXPECT_EQ(pin.verdict(), "FAIL lost buffers/mask");
}

TEST(UpgradeStart, OnlyAnRngThatTrainingDrawsFromMustBeRestored) {
  Pinned pin = Pinned().starts("rng/torch", 0);
  for (Step& step : pin.saver.trace.value().steps) step.drew.clear();
  EXPECT_EQ(pin.verdict(), "FAIL lost rng/torch");
  for (Step& step : pin.pinned.trace.value().steps) step.drew.clear();
  EXPECT_EQ(pin.verdict(), "PASS");
}

TEST(UpgradeStart, AProbedScriptMaySetItsLearningRateInTheFirstStep) {
  EXPECT_EQ(Pinned(kProbe).starts("schedule/rate/Adam/0", 0.5).verdict(), "PASS");
  EXPECT_EQ(Pinned(kOwnTrace).starts("schedule/rate/Adam/0", 0.5).verdict(),
            "FAIL lost schedule/rate/Adam/0");
}

TEST(UpgradeStart, SettingsAgreeToSixDigitsAndCountsExactly) {
  EXPECT_TRUE(are_close(0.1 + 1e-8, 0.1));
  EXPECT_FALSE(are_close(0.1 + 1e-6, 0.1));
  EXPECT_TRUE(are_close(3, 3.0000001));
  EXPECT_FALSE(are_close(100000001, 100000000));
  EXPECT_FALSE(are_close(1e-30, 0.0));
  EXPECT_FALSE(are_close(Value(), 0.1));
  EXPECT_FALSE(are_close(0.1, "0.1"));
  EXPECT_TRUE(are_close(HUGE_VAL, HUGE_VAL));
}

TEST(UpgradeStart, OppositeInfinitiesAreNotClose) { EXPECT_FALSE(are_close(HUGE_VAL, -HUGE_VAL)); }

TEST(UpgradeStart, CodeThatRestoresWhatThePinnedCodeGotWrongMayBeTheRightOne) {
  for (const std::string& label : restored_labels()) {
    Pinned pin = Pinned().pin_starts(label, "wrong").loss_off(6);
    EXPECT_EQ(pin.verdict(), "INCONCLUSIVE other loss at 6 (inexact pin)") << label;
    EXPECT_EQ(pin.starts(label, "wrong").verdict(), "FAIL other loss at 6") << label;
  }
}

TEST(UpgradeStart, CodeThatRestoresWhatThePinnedCodeLeftAtItsInitialValueMayBeTheRightOne) {
  for (const std::string& label : restored_labels()) {
    Pinned pin;
    pin.pin_starts(label, pin.initial(label)).loss_off(6);
    EXPECT_EQ(pin.verdict(), "INCONCLUSIVE other loss at 6 (inexact pin)") << label;
    EXPECT_EQ(pin.starts(label, pin.initial(label)).verdict(), "FAIL other loss at 6") << label;
  }
}

TEST(UpgradeStart, MomentsThatThePinnedResumeLackedExcuseALossOnlyIfTheyAreTheSavedOnes) {
  Pinned pin =
      Pinned().pin_starts("optimizer/fc.weight/exp_avg", {}).pin_starts("optimizer/fc.weight/step", {});
  EXPECT_EQ(pin.loss_off(6).verdict(), "INCONCLUSIVE other loss at 6 (inexact pin)");
  pin.starts("optimizer/fc.weight/exp_avg", "other").starts("optimizer/fc.weight/step", 0);
  EXPECT_EQ(pin.verdict(), "FAIL other loss at 6");
}

TEST(UpgradeStart, ATraceWithNoStartIsJudgedByItsResults) {
  for (Record Pinned::* side : {&Pinned::today, &Pinned::pinned}) {
    Pinned pin;
    (pin.*side).trace.value().start.reset();
    EXPECT_EQ(pin.reach(), "PASS without restored state");
    EXPECT_EQ(pin.loss_off(5).verdict(), "FAIL other loss at 5");
  }
}

TEST(UpgradeStart, AFrozenWeightThatNoSaveHoldsMayBeRenamedIfItKeepsItsValue) {
  const auto verdict = [](float last) {
    const auto holding = [](const std::string& label, const Tensor& tensor) {
      return [=](Tree& model) { model.emplace(label, tensor); };
    };
    Pinned pin(Observer::kProbe, holding("weights/trunk", floats({3, last})),
               holding("weights/base", floats({3, 4})));
    for (Record* run : {&pin.saver, &pin.pinned}) store(*run, "model/base", {});
    store(pin.today, "model/trunk", {});
    return pin.verdict();
  };
  EXPECT_EQ(verdict(4), "PASS");
  EXPECT_EQ(verdict(5), "INCONCLUSIVE lost trunk (undeclared)");
}

}  // namespace
}  // namespace ckptcheck::upgrade_test
