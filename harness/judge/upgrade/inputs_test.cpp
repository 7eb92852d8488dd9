#include <gmock/gmock.h>

#include <cstdint>
#include <optional>
#include <string>

#include "harness/judge/upgrade/pinned_test.h"

namespace ckptcheck::upgrade_test {
namespace {

using enum Observer;

constexpr const char* kRate = "schedule/rate/Adam/0";
constexpr const char* kBeta = "optimizer/group/0/betas/0";
constexpr const char* kMode = "other/modules in training mode";

Pinned with_other_tokens(std::int64_t step) { return Pinned().given(step, "data/batch/0", "int64[4] 99"); }
Pinned with_other_floats(std::int64_t step) { return Pinned().given(step, "data/batch/1", "float32[4] 99"); }

TEST(UpgradeInputs, TheIntegersOfABatchMustBeExactOnAnyMachine) {
  EXPECT_EQ(with_other_tokens(6).elsewhere().verdict(), "FAIL diverged data/batch/0 at 6");
  EXPECT_EQ(with_other_tokens(6).given(7, "data/batch/0", "int64[4] 98").verdict(),
            "FAIL diverged data/batch/0 at 6");
  EXPECT_EQ(with_other_tokens(6).ignoring("data/batch/0").verdict(), "PASS");
  EXPECT_EQ(with_other_tokens(6).unstable("data/batch/0").verdict(), "PASS");
}

TEST(UpgradeInputs, OtherSamplesFailUnlessTheBatchIsTheSameAsWhenALoaderIsAhead) {
  EXPECT_EQ(Pinned().given(6, "data/samples", 7).verdict(), "PASS");
  Pinned pin = with_other_floats(6).given(6, "data/samples", 7);
  EXPECT_EQ(pin.verdict(), "FAIL diverged data/samples at 6");
  EXPECT_EQ(Pinned(pin).ignoring("data/samples").verdict(), "PASS");
  EXPECT_EQ(pin.given(6, "data/samples", {}).verdict(), "PASS");
}

TEST(UpgradeInputs, TheSamplesDecideIfNoTensorOfTheBatchWasSeen) {
  Pinned pin = Pinned().pin_given(6, "data/batch/0", "string 1").pin_given(6, "data/batch/1", {});
  EXPECT_EQ(pin.verdict(), "PASS");
  EXPECT_EQ(pin.given(6, "data/samples", 7).verdict(), "FAIL diverged data/samples at 6");
}

TEST(UpgradeInputs, ARefactorMayPassTheSameBatchInAnotherWay) {
  EXPECT_EQ(
      Pinned().given(6, "data/batch/0", "float32[4] 6").given(6, "data/batch/1", "int64[4] 6").verdict(),
      "PASS");
  for (const std::optional<Value>& tokens : {std::optional<Value>(), {"int32[4] 9"}, {"int64[2, 2] 6"}}) {
    Pinned pin = Pinned().given(6, "data/batch/0", tokens);
    EXPECT_EQ(pin.verdict(), "PASS");
    EXPECT_EQ(pin.loss_off(6).verdict(), "FAIL other loss at 6");
  }
}

TEST(UpgradeInputs, ABatchOfFloatsIsJudgedThroughTheLosses) {
  EXPECT_EQ(with_other_floats(6).verdict(), "PASS");
  EXPECT_EQ(Pinned()
                .pin_given(6, "data/batch/1", "complex64[4] 1")
                .given(6, "data/batch/1", "complex64[4] 2")
                .verdict(),
            "PASS");
  EXPECT_EQ(with_other_floats(6).loss_off(7).verdict(), "FAIL diverged data/batch/1 at 6");
  EXPECT_EQ(with_other_floats(7).loss_off(6).verdict(), "FAIL other loss at 6");
}

TEST(UpgradeInputs, OnAnotherMachineABatchOfFloatsIsTheCauseOnlyIfItBeginsToDifferWithTheLoss) {
  EXPECT_EQ(with_other_floats(6).elsewhere().loss_off(6).verdict(), "FAIL diverged data/batch/1 at 6");
  EXPECT_EQ(with_other_floats(5).elsewhere().loss_off(5).verdict(), "FAIL other loss at 5");
  Pinned pin = with_other_floats(5).elsewhere().loss_off(7);
  ASSERT_EQ(pin.verdict(), "FAIL other loss at 7");
  EXPECT_EQ(pin.judgement.grounds.front().detail, "the batch");
}

TEST(UpgradeInputs, AnRngIsTheCauseOfABatchOnlyIfTheSamplesAreRight) {
  Pinned pin = with_other_tokens(6).given(6, "rng/torch", 99);
  EXPECT_EQ(pin.verdict(), "FAIL diverged rng/torch at 6");
  EXPECT_EQ(pin.given(6, "data/samples", 7).verdict(), "FAIL diverged data/samples data/batch/0 at 6");
  EXPECT_EQ(with_other_tokens(6).given(7, "rng/torch", 99).verdict(), "FAIL diverged data/batch/0 at 6");
}

TEST(UpgradeInputs, LearningRatesAndSettingsMustAgreeToSixDigits) {
  EXPECT_EQ(Pinned().given(5, kRate, 0.1 + 1e-8).given(5, kBeta, 0.9 + 1e-8).verdict(), "PASS");
  EXPECT_EQ(Pinned().given(5, kRate, 0.10001).verdict(), "FAIL diverged schedule/the learning rate at 5");
  EXPECT_EQ(Pinned().given(7, kBeta, 0.90001).verdict(), "FAIL diverged optimizer/betas/0 at 7");
  EXPECT_EQ(Pinned().given(7, kBeta, 0.8).ignoring(kBeta).verdict(), "PASS");
  EXPECT_EQ(Pinned().given(7, kBeta, {}).verdict(), "PASS");
}

TEST(UpgradeInputs, ParameterGroupsMayComeInAnyOrderButANewRateNeedsANewParameter) {
  Pinned pin = Pinned().given(5, kRate, 0.7).given(5, "schedule/rate/Adam/1", 0.1);
  EXPECT_EQ(pin.verdict(), "FAIL diverged schedule/the learning rate at 5");
  EXPECT_EQ(Pinned(pin).pin_given(5, "schedule/rate/Adam/1", 0.7).verdict(), "PASS");
  EXPECT_EQ(pin.rules(R"(training_only = ["gate"])").verdict(), "PASS");
  EXPECT_EQ(pin.given(5, "schedule/rate/Adam/1", 0.2).verdict(),
            "FAIL diverged schedule/the learning rate at 5");
}

TEST(UpgradeInputs, WhatFollowsFromAnEarlierCauseIsNoFurtherCause) {
  EXPECT_EQ(with_other_tokens(5).starts("rng/torch", 0).verdict(), "FAIL lost rng/torch");
  EXPECT_EQ(Pinned().given(5, kRate, 0.5).starts("schedule/Decay/at", 0).verdict(),
            "FAIL lost schedule/Decay/at");
  EXPECT_EQ(Pinned().given(5, kRate, 0.5).starts("optimizer/fc.weight/step", 0).verdict(),
            "FAIL lost optimizer/fc.weight/step");
  EXPECT_EQ(Pinned().given(5, kRate, 0.5).given(5, kBeta, 0.8).verdict(),
            "FAIL diverged schedule/the learning rate at 5");
  EXPECT_EQ(Pinned().loss_off(6).given(7, kRate, 0.5).verdict(), "FAIL other loss at 6");
  EXPECT_EQ(Pinned().loss_off(7).given(7, kRate, 0.5).verdict(),
            "FAIL diverged schedule/the learning rate at 7");
}

TEST(UpgradeInputs, ALostRngDoesNotHideAWrongLearningRate) {
  EXPECT_EQ(Pinned().starts("rng/torch", 0).given(5, kRate, 0.5).verdict(),
            "FAIL lost rng/torch diverged schedule/the learning rate at 5");
}

TEST(UpgradeInputs, ADifferenceIsInconclusiveOnlyInAComponentThatThePinnedResumeLost) {
  Pinned pin = with_other_tokens(5);
  pin.upgrade.baseline.inexact = {Component::kData};
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE diverged data/batch/0 at 5 (inexact pin)");
  EXPECT_EQ(pin.given(5, kRate, 0.5).verdict(), "FAIL diverged schedule/the learning rate at 5");
  EXPECT_EQ(with_other_tokens(5).pin_starts("rng/torch", 0).verdict(),
            "INCONCLUSIVE diverged data/batch/0 at 5 (inexact pin)");
}

TEST(UpgradeInputs, AModelLeftInEvalModeExplainsALoss) {
  EXPECT_EQ(Pinned().given(5, kMode, 0).verdict(), "PASS");
  EXPECT_EQ(Pinned().given(5, kMode, 0).loss_off(5).verdict(), "FAIL diverged other/the model at 5");
  for (const std::optional<Value>& before : {std::optional<Value>(), {0}})
    EXPECT_EQ(Pinned().given(5, kMode, 0).pin_given(5, kMode, before).loss_off(5).verdict(),
              "FAIL other loss at 5");
  EXPECT_EQ(Pinned().given(5, kMode, {}).loss_off(5).verdict(), "FAIL other loss at 5");
}

TEST(UpgradeInputs, AnotherDeviceMayDrawOtherNumbersFromAnRngThatWasRestored) {
  const auto drawn = [](std::int64_t step) { return Pinned().given(step, "rng/torch", 99).loss_off(step); };
  EXPECT_EQ(drawn(6).verdict(), "FAIL diverged rng/torch at 6");
  EXPECT_EQ(drawn(6).elsewhere().verdict(), "INCONCLUSIVE diverged rng/torch at 6 (other draws)");
  EXPECT_EQ(drawn(5).elsewhere().verdict(), "FAIL diverged rng/torch at 5");
  EXPECT_EQ(drawn(6).elsewhere().pin_starts("rng/torch", 0).verdict(),
            "INCONCLUSIVE diverged rng/torch at 6 (inexact pin)");
}

TEST(UpgradeInputs, AnotherDeviceDoesNotExcuseAStepThatNoLongerDraws) {
  Pinned pin = Pinned().elsewhere().loss_off(5);
  Step& first = pin.today.trace.value().steps.front();
  put(first.after.state, "rng/torch", 99);
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE diverged rng/torch at 5 (other draws)");
  first.drew.clear();
  EXPECT_EQ(pin.verdict(), "FAIL diverged rng/torch at 5");
}

TEST(UpgradeInputs, ATrainersOwnTraceIsComparedInTheKeysThatBothVersionsWrite) {
  for (const std::string label : {"data/samples", "rng/torch", kRate}) {
    Pinned pin = Pinned(kOwnTrace).given(6, label, 99);
    EXPECT_EQ(pin.verdict(), "FAIL diverged " + label + " at 6");
    EXPECT_EQ(Pinned(pin).ignoring(label).verdict(), "PASS");
    EXPECT_EQ(pin.pin_given(6, label, {}).verdict(), "PASS");
  }
  EXPECT_EQ(Pinned(kOwnTrace).given(5, kRate, 0.1 + 1e-8).verdict(), "PASS");
}

TEST(UpgradeInputs, ATrainerThatCountsItsStepsOtherwiseFails) {
  Pinned pin(kOwnTrace);
  pin.today.trace.value().steps.at(1).after.step = 2;
  EXPECT_EQ(pin.verdict(), "FAIL diverged step/step at 6");
}

TEST(UpgradeInputs, APassSaysSoIfEitherTraceShowsNoData) {
  for (Record Pinned::* side : {&Pinned::today, &Pinned::pinned}) {
    Pinned pin(kOwnTrace);
    for (Step& step : (pin.*side).trace.value().steps) step.inputs.erase(Component::kData);
    EXPECT_EQ(pin.reach(), "PASS without data");
  }
}

}  // namespace
}  // namespace ckptcheck::upgrade_test
