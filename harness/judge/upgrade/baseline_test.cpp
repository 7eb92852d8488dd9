#include <gmock/gmock.h>

#include <cmath>
#include <memory>
#include <string>

#include "harness/judge/upgrade/pinned_test.h"

namespace ckptcheck::upgrade_test {
namespace {

using enum Observer;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

enum class As { kRepeat, kRounded };

// Here `today` is one more resume of the pinned code.
Baseline measured(const Pinned& pin, As role) {
  const Record whole = run_of(pin.observer, 0, 8);
  Baseline baseline;
  measure_baseline({&whole, &pin.pinned, role == As::kRepeat ? &pin.today : &pin.pinned,
                    role == As::kRounded ? &pin.today : nullptr, &pin.saver},
                   baseline);
  return baseline;
}

bool is_alike(const Pinned& pin) { return train_alike(pin.today, pin.pinned, {}); }

TEST(UpgradeBaseline, ResumesTrainAlikeIfTheirStepsLossesAndArraysOfFloatsAreEqual) {
  EXPECT_TRUE(
      is_alike(Pinned().saves("seconds", floats({2}), floats({1})).saves("spare", {}, floats({1, 2}))));
  EXPECT_FALSE(is_alike(Pinned().loss_off(8, 1e-12)));
  EXPECT_FALSE(is_alike(Pinned().ends("weights/fc.bias", floats({8, 9.000001F}))));
  EXPECT_FALSE(is_alike(Pinned().with([](Pinned& pin) { pin.today.trace.value().steps.emplace_back(); })));
  EXPECT_FALSE(is_alike(Pinned(kLog).with([](Pinned& pin) { pin.today.counted_steps = 3; })));
  EXPECT_FALSE(is_alike(Pinned(kLog).with([](Pinned& pin) { pin.today.metrics.back().step = 9; })));
}

TEST(UpgradeBaseline, WhatTwoResumesStartWithOrAreGivenIsUnstableIfItDiffers) {
  Pinned pin = Pinned().starts("rng/torch", 99).given(7, "data/samples", 99);
  EXPECT_THAT(measured(pin, As::kRepeat).unstable, ElementsAre("data/samples", "rng/torch"));
  pin.today.trace.value().start.reset();
  EXPECT_THAT(measured(pin, As::kRepeat).unstable, ElementsAre("data/samples"));
}

TEST(UpgradeBaseline, AFloatThatDiffersAlthoughTrainingDoesNotIsUnstableAndNoNoise) {
  Pinned pin = Pinned().saves("seconds", Value(2.5), Value(1.5));
  EXPECT_THAT(measured(pin, As::kRepeat).unstable, ElementsAre("seconds"));
  EXPECT_THAT(measured(pin, As::kRepeat).noise, IsEmpty());
  for (const Baseline& baseline :
       {measured(pin, As::kRounded), measured(Pinned(pin).loss_off(6), As::kRepeat)}) {
    EXPECT_THAT(baseline.unstable, IsEmpty());
    EXPECT_THAT(baseline.noise, ElementsAre(Pair("seconds", 1.0)));
  }
}

TEST(UpgradeBaseline, OnlyAFiniteGapBetweenFloatsIsNoise) {
  const Pinned pin = Pinned()
                         .saves("pid", Value(2), Value(1))
                         .saves("norm", Value(HUGE_VAL), Value(1.5))
                         .saves("spare", {}, Value(1.5));
  EXPECT_THAT(measured(pin, As::kRounded).noise, IsEmpty());
  EXPECT_THAT(measured(pin, As::kRounded).unstable, ElementsAre("pid"));
}

TEST(UpgradeBaseline, TheNoiseOfALossIsMeasuredWhereBothResumesHaveIt) {
  Pinned pin(kLog);
  pin.today.metrics.at(1).loss += 0.25;
  pin.today.metrics.pop_back();
  EXPECT_THAT(measured(pin, As::kRounded).loss_noise, ElementsAre(Pair(6, DoubleNear(0.25, 1e-12))));
}

TEST(UpgradeBaseline, ALossThatBlewUpUnderOtherRoundingDoesNotExcuseEveryLaterGap) {
  Pinned pin = Pinned().loss_off(8, NAN);
  pin.upgrade.baseline = measured(pin, As::kRounded);
  EXPECT_EQ(pin.verdict(), "FAIL other loss at 8");
}

TEST(UpgradeBaseline, ThePrecisionIsTheOneThatTheCensusNoted) {
  const auto noted = [](const Value& notes) {
    Pinned pin;
    pin.pinned.censuses = {std::make_shared<const Census>(Census{.notes = notes})};
    return measured(pin, As::kRepeat).precision;
  };
  EXPECT_EQ(noted(Value::Table{{"precision", "bfloat16"}}), "bfloat16");
  EXPECT_EQ(noted(Value::Table{{"precision", Value()}}), "");
  EXPECT_EQ(noted(Value::Table{}), "");
}

}  // namespace
}  // namespace ckptcheck::upgrade_test
