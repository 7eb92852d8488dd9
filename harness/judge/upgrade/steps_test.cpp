#include <gmock/gmock.h>

#include <cstdint>
#include <string>

#include "harness/judge/upgrade/pinned_test.h"

namespace ckptcheck::upgrade_test {
namespace {

using enum Observer;
using testing::ElementsAre;
using testing::IsEmpty;

// Neither a trace nor a log.
Pinned silent() {
  Pinned pin(kLog);
  pin.today.metrics.clear();
  pin.pinned.metrics.clear();
  return pin;
}

Pinned on_two_ranks() {
  Pinned pin;
  for (Record* run : {&pin.saver, &pin.pinned, &pin.today}) run->other_ranks = {run->trace.value()};
  return pin;
}

// The probe joins the optimizer calls of one backward pass into one update.
Pinned joining_steps() { return Pinned().given(5, "other/steps joined in", "backward"); }

TEST(UpgradeSteps, ATraceMustHaveThePinnedNumberOfUpdates) {
  Pinned pin = Pinned().given(5, "data/batch/0", "int64[4] 99");
  pin.today.trace.value().steps.pop_back();
  EXPECT_EQ(pin.verdict(), "FAIL updates 3 of 4");
  pin.today.trace.value().steps.clear();
  EXPECT_EQ(pin.verdict(), "FAIL updates 0 of 4");
}

TEST(UpgradeSteps, StepsThatTheProbeCountedInBothRunsDecideWithoutATrace) {
  Pinned pin = silent();
  pin.today.counted_steps = 8;
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE unobserved");
  pin.pinned.counted_steps = 4;
  EXPECT_EQ(pin.verdict(), "FAIL updates 8 of 4");
  pin.today.counted_steps = 4;
  EXPECT_EQ(pin.verdict(), "PASS");
  EXPECT_THAT(pin.asked, IsEmpty());
}

TEST(UpgradeSteps, ALogThatStartsAgainShowsRetrainingUnlessItsRowsMayBeCopies) {
  Pinned pin(kLog);
  pin.today.metrics = run_of(kLog, 0, 8).metrics;
  EXPECT_EQ(pin.verdict(), "FAIL retrains");
  pin.today.rewrote_log = true;
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE unobserved");
}

TEST(UpgradeSteps, EqualSavesAlonePassOnlyOnceAResumeFromTheEndShowsThatItLoads) {
  Pinned pin = silent();
  pin.further[Request::kResumeFromEnd] = run_of(kLog, 8, 8);
  EXPECT_EQ(pin.reach(), "PASS without data, losses, restored state");
  EXPECT_THAT(pin.asked, ElementsAre(Request::kResumeFromEnd));
  pin.further[Request::kResumeFromEnd] = run_of(kLog, 0, 4);
  EXPECT_EQ(pin.verdict(), "FAIL retrains");
}

TEST(UpgradeSteps, ARunWithNoTraceWhoseLogAndSaveBothEndElsewhereDoesNotPass) {
  for (const std::int64_t stop : {6, 12}) {
    Pinned pin(kLog);
    pin.today = run_of(kLog, 4, stop);
    pin.today.files.at("last").step = stop;
    pin.pinned.files.at("last").step = 8;
    EXPECT_EQ(pin.verdict(), "INCONCLUSIVE unobserved") << stop;
    // Only the interval between saves has changed.
    pin.today.metrics = pin.pinned.metrics;
    EXPECT_EQ(pin.reach(), "PASS without checkpoint, data, restored state");
  }
  Pinned logs_less(kLog);
  logs_less.today.metrics.pop_back();
  EXPECT_EQ(logs_less.verdict(), "PASS");
}

TEST(UpgradeSteps, ARunThatIsObservedInAnotherWayThanThePinIsInconclusive) {
  for (const Observer observer : {kOwnTrace, kLog}) {
    Pinned pin;
    pin.today = run_of(observer, 4, 8);
    EXPECT_EQ(pin.verdict(), "INCONCLUSIVE unobserved");
  }
}

TEST(UpgradeSteps, APinWithNoTraceIsComparedByItsSaveWithARunThatHasOne) {
  Pinned pin(kLog);
  pin.today = run_of(kOwnTrace, 4, 8);
  EXPECT_EQ(pin.verdict(), "PASS");
  EXPECT_EQ(pin.ends("weights/fc.bias", floats({0, 0})).verdict(), "FAIL saved model/fc.bias");
}

TEST(UpgradeSteps, APinThatCountedEachOptimizerCallCannotBeHeldAgainstJoinedUpdates) {
  Pinned pin = joining_steps();
  EXPECT_EQ(pin.verdict(), "PASS");
  pin.pinned.trace.value().steps.at(1).loss.reset();
  EXPECT_EQ(pin.verdict(), "PASS");
  EXPECT_EQ(pin.pin_given(6, "other/modules in training mode", {}).verdict(), "INCONCLUSIVE unobserved");
  EXPECT_EQ(pin.pin_given(5, "other/steps joined in", "backward").verdict(), "PASS");
}

TEST(UpgradeSteps, APinWhoseWeightsAreAllEmptyCannotBeHeldAgainstJoinedUpdates) {
  Pinned pin = joining_steps().pin_starts("weights/fc.weight", "float32[0] 1");
  EXPECT_EQ(pin.starts("weights/fc.weight", "float32[0] 1").verdict(), "PASS");
  EXPECT_EQ(pin.pin_starts("weights/fc.bias", "float32[0] 1").verdict(), "INCONCLUSIVE unobserved");
}

TEST(UpgradeSteps, EachRankIsJudged) {
  EXPECT_EQ(on_two_ranks().verdict(), "PASS");
  Pinned lost = on_two_ranks();
  put(lost.today.other_ranks.front().start.value().state, "rng/torch", 0);
  EXPECT_EQ(lost.verdict(), "FAIL lost rng/torch on rank 1");
  Pinned diverged = on_two_ranks();
  diverged.today.other_ranks.front().steps.at(1).loss = 3;
  EXPECT_EQ(diverged.verdict(), "FAIL other loss at 6 on rank 1");
}

TEST(UpgradeSteps, AParameterThatNoRuleExplainsIsInconclusiveOnAnyRank) {
  Pinned pin = on_two_ranks();
  put(pin.today.other_ranks.front().start.value().state, "weights/gate", shown(floats({0, 0})));
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE lost gate (undeclared)");
  EXPECT_EQ(pin.rules(R"(training_only = ["gate"])").verdict(), "PASS");
}

}  // namespace
}  // namespace ckptcheck::upgrade_test
