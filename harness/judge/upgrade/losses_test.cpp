#include <gmock/gmock.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "harness/judge/upgrade/pinned_test.h"

namespace ckptcheck::upgrade_test {
namespace {

using enum Observer;
using testing::ElementsAre;
using testing::HasSubstr;

Pinned with_no_save(Observer observer) {
  Pinned pin(observer);
  pin.today.last_save.reset();
  return pin;
}

TEST(UpgradeLosses, TheFloorIsThatOfTheCoarsestArithmetic) {
  for (const auto& [precision, floor] :
       {std::pair{"float32", 2e-5}, {"float16", 2e-3}, {"bfloat16", 6e-3}, {"float8_e4m3fn", 6e-3}}) {
    Pinned pin;
    pin.upgrade.baseline.precision = precision;
    EXPECT_EQ(Pinned(pin).loss_off(6, 0.9 * floor).verdict(), "PASS") << precision;
    EXPECT_EQ(pin.loss_off(6, 1.1 * floor).verdict(), "FAIL other loss at 6") << precision;
  }
}

TEST(UpgradeLosses, AGpuOnEitherSideHasTheFloorOfFloat16) {
  for (Record Pinned::* side : {&Pinned::today, &Pinned::pinned}) {
    Pinned pin;
    (pin.*side).trace.value().backend = "cuda";
    EXPECT_EQ(pin.loss_off(6, 1.8e-3).verdict(), "PASS");
    EXPECT_EQ(pin.loss_off(6, 1.8e-3).verdict(), "INCONCLUSIVE other loss at 6 (rounding)");
  }
}

TEST(UpgradeLosses, UpToTwentyBoundsAreInconclusiveOnlyUnderOtherArithmetic) {
  const Pinned near = Pinned().loss_off(6, 19 * 2e-5);
  EXPECT_EQ(Pinned(near).verdict(), "FAIL other loss at 6");
  EXPECT_EQ(Pinned(near).elsewhere().verdict(), "INCONCLUSIVE other loss at 6 (rounding)");
  EXPECT_EQ(Pinned(near).rules(R"(transforms = [{source = "a$", target = "b"}])").verdict(),
            "INCONCLUSIVE other loss at 6 (rounding)");
  EXPECT_EQ(Pinned(near).elsewhere().loss_off(8, 21 * 2e-5).verdict(), "FAIL other loss at 6");
}

TEST(UpgradeLosses, TheBoundIsTenTimesTheMeasuredNoiseOrTheStatedTolerance) {
  Pinned noisy;
  noisy.upgrade.baseline.loss_noise = {{2, 1e-3}};
  EXPECT_EQ(noisy.loss_off(6, 4e-3).verdict(), "PASS");
  EXPECT_EQ(noisy.loss_off(6, 1e-3).verdict(), "FAIL other loss at 6");
  Pinned stated;
  stated.policy.tolerance.rtol = 0.1;
  EXPECT_EQ(stated.loss_off(6, 0.09).verdict(), "PASS");
  EXPECT_EQ(stated.loss_off(7, 0.11).verdict(), "FAIL other loss at 7");
}

TEST(UpgradeLosses, WithoutATraceAnyInexactnessOfThePinMayExplainALoss) {
  for (const Observer observer : {kLog, kProbe}) {
    Pinned pin = Pinned(observer).loss_off(6);
    pin.upgrade.baseline.inexact = {Component::kData};
    EXPECT_EQ(pin.verdict(),
              observer == kLog ? "INCONCLUSIVE other loss at 6 (inexact pin)" : "FAIL other loss at 6");
  }
}

TEST(UpgradeLosses, ALossThatIsNoLongerFiniteFailsAnywhere) {
  EXPECT_EQ(Pinned().elsewhere().loss_off(7, NAN).verdict(), "FAIL other loss at 7");
}

TEST(UpgradeLosses, EqualLossesProveNothingIfTheyAreZeroOrNotFinite) {
  for (const double loss : {0.0, double(NAN), HUGE_VAL}) {
    Pinned pin = with_no_save(kProbe);
    for (Record* run : {&pin.today, &pin.pinned}) {
      for (Step& step : run->trace.value().steps) step.loss = loss;
    }
    EXPECT_EQ(pin.verdict(), "INCONCLUSIVE unobserved") << loss;
  }
}

TEST(UpgradeLosses, LossesWithinAVeryLooseBoundProveNothingUnlessTheyAreEqual) {
  Pinned pin = with_no_save(kProbe);
  pin.upgrade.baseline.loss_noise = {{1, 0.1}};
  EXPECT_EQ(pin.reach(), "PASS without checkpoint");
  for (const std::int64_t step : {5, 6, 7, 8}) pin.loss_off(step);
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE unobserved");
}

TEST(UpgradeLosses, OneLossIsEnoughOnlyIfAllTheRestoredStateWasCompared) {
  Pinned pin = with_no_save(kProbe);
  for (const int update : {1, 2, 3}) pin.today.trace.value().steps.at(update).loss.reset();
  EXPECT_EQ(pin.verdict(), "PASS");
  EXPECT_THAT(pin.judgement.notes, ElementsAre(HasSubstr(", 1 loss.")));
  EXPECT_EQ(pin.starts("ema/fc.weight", {}).verdict(), "INCONCLUSIVE unobserved");

  Pinned logged = with_no_save(kLog);
  logged.today.metrics.erase(logged.today.metrics.begin(), logged.today.metrics.begin() + 2);
  EXPECT_EQ(logged.verdict(), "PASS");
  logged.today.metrics.erase(logged.today.metrics.begin());
  EXPECT_EQ(logged.verdict(), "INCONCLUSIVE unobserved");
}

TEST(UpgradeLosses, TracedLossesAreNotHeldAgainstLoggedOnes) {
  Pinned pin = Pinned().loss_off(6);
  for (Step& step : pin.today.trace.value().steps) step.loss.reset();
  EXPECT_EQ(pin.reach(), "PASS without losses");
}

TEST(UpgradeLosses, ALogThatRoundsMayShowTheNextDigit) {
  Pinned pin(kLog);
  pin.today.metrics = pin.pinned.metrics = {{5, 2.189}, {6, 2.159}, {7, 2.137}, {8, 2.121}};
  pin.today.metrics.at(1).loss = 2.160;
  EXPECT_EQ(pin.verdict(), "PASS");
  pin.today.metrics.at(1).loss = 2.161;
  EXPECT_EQ(pin.verdict(), "FAIL other loss at 6");
}

TEST(UpgradeLosses, RowsThatARewrittenLogCopiedFromBeforeTheCutProveNothing) {
  Pinned pin = with_no_save(kLog);
  for (Record* run : {&pin.today, &pin.pinned}) {
    run->metrics = {{3, 2.3031}, {4, 2.2326}, {8, 2.1205}};
    run->counted_steps = 4;
  }
  EXPECT_EQ(pin.verdict(), "PASS");
  pin.today.rewrote_log = pin.pinned.rewrote_log = true;
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE unobserved");
}

TEST(UpgradeLosses, ALogThatCountsFromTheResumeIsStillCompared) {
  Pinned pin = Pinned(kLog).loss_off(6);
  for (Record* run : {&pin.today, &pin.pinned}) {
    for (LoggedLoss& row : run->metrics) row.step -= 4;
    run->rewrote_log = true;
  }
  EXPECT_EQ(pin.verdict(), "FAIL other loss at 2");
}

TEST(UpgradeLosses, APassListsWhatWasEqualWhatWasCloseAndWhatIsNew) {
  Pinned pin = Pinned().elsewhere().loss_off(6, 1e-5).given(6, "data/batch/1", "float32[4] 99");
  pin.today.trace.value().probe.value().versions["torch"] = "2.5.0";
  pin.pinned.trace.value().probe.value().versions["numpy"] = "2.0.0";
  EXPECT_EQ(pin.verdict(), "PASS");
  EXPECT_THAT(
      pin.judgement.notes,
      ElementsAre("Today's run has torch 2.5.0 instead of 2.4.1, another processor. Equal to the pin: "
                  "the restored state (9 values), every learning rate, 6 values of the last save. "
                  "Equal within rounding: the batches, as far as their samples and the losses show "
                  "them; 4 losses (the largest relative gap is 1.0e-05, and the largest bound 2.0e-05)."));

  Pinned logged = with_no_save(kLog).loss_off(6, 1e-5);
  EXPECT_EQ(logged.verdict(), "PASS");
  EXPECT_THAT(logged.judgement.notes, ElementsAre(testing::StartsWith("Equal within rounding: 4 losses")));
}

}  // namespace
}  // namespace ckptcheck::upgrade_test
