#include "harness/judge/settling_test.h"

// What the census and the experiments make of a trainer that does not repeat itself.
namespace ckptcheck {
namespace {

using Kind = Ground::Kind;
using testing::IsEmpty;

TEST_F(Settling, UnderNoiseAFloatIsClearedOnlyWithinTheNoiseOfTheLoss) {
  measure_noise();
  lost_later = {"/best"};
  differs("/best", 0.5002, 0.5, 0.5001);
  EXPECT_EQ(verdict("best"), "PASS noisy");
  differs("/best", 0.6, 0.5, 0.5001);
  EXPECT_EQ(verdict("best"), "FAIL lost");
  differs("/best", 0.6, HUGE_VAL, 0.5001);
  EXPECT_EQ(verdict("best"), "FAIL lost");
  differs("/best", 0.5002, 0.5, 0.5001);
  given.noise.reset();
  EXPECT_EQ(verdict("best"), "FAIL lost");
}

TEST_F(Settling, UnderNoiseAFloatOnWhichTheControlsAgreeMustBeBothCloseAndCarriedOver) {
  measure_noise();
  lost_later = {"/loss"};
  differs("/loss", 0.5002, 0.5, 0.5);
  notes["carried_over"] = Value::List{};
  EXPECT_EQ(verdict("loss"), "FAIL lost");
  notes["carried_over"] = Value::List{"/loss"};
  EXPECT_EQ(verdict("loss"), "PASS noisy");
  differs("/loss", 0.6, 0.5, 0.5);
  EXPECT_EQ(verdict("loss"), "FAIL");
}

TEST_F(Settling, UnderNoiseOtherStateIsClearedOnlyIfTheResumeStartsWithItsSavedBits) {
  measure_noise();
  lost_later = {"/state"};
  for (const std::vector<Value>& values : {std::vector<Value>{"tensor a", "tensor b", "tensor c"},
                                           std::vector<Value>{0, 3, 4}, std::vector<Value>{0.5, 3, 4}}) {
    differs("/state", values[0], values[1], values[2]);
    notes["carried_over"] = Value::List{};
    EXPECT_EQ(verdict("state"), "FAIL lost");
    notes["carried_over"] = Value::List{"/state"};
    EXPECT_EQ(verdict("state"), "PASS noisy");
  }
  budget = 0;
  EXPECT_EQ(verdict("state"), "INCONCLUSIVE unproven");
}

TEST_F(Settling, UnderNoiseAnIdAndAStartTimeAreStillIncidental) {
  measure_noise();
  differs("/id", "string a", "string b", "string c");
  differs("/began", 3.5, 1.5, 2.5);
  usual.moving = {"/id"};
  EXPECT_EQ(verdict("id"), "PASS incidental");
  EXPECT_EQ(verdict("began"), "PASS incidental");
}

TEST_F(Settling, NoiseMayHideWhatATensorThatTrainingReadsDoes) {
  read = {"/state"};
  differs("/state", "tensor a", "tensor b");
  EXPECT_EQ(verdict("state"), "PASS equivalent");
  measure_noise();
  EXPECT_EQ(verdict("state"), "INCONCLUSIVE unproven");
  read.clear();
  EXPECT_EQ(verdict("state"), "PASS inert");
  read = {"/state"};
  differs("/state", 5, 12);
  EXPECT_EQ(verdict("state"), "PASS equivalent");
}

TEST_F(Settling, UnderNoiseAGapThatTheSameResumeDoesNotShowAgainIsNoFail) {
  measure_noise();
  for (const Kind kind : {Kind::kLossDiverged, Kind::kEndsOtherwise}) {
    given.grounds = {{.kind = kind, .run = 1, .step = 9}};
    lost_now = {"/hidden"};
    EXPECT_EQ(verdict(), "FAIL");
    lost_now.clear();
    EXPECT_EQ(verdict(), "INCONCLUSIVE");
    EXPECT_EQ(judgement.grounds.at(0).kind, Kind::kBeyondNoise);
  }
  budget = 0;
  EXPECT_EQ(verdict(), "FAIL");
}

TEST_F(Settling, UnderNoiseASavedCountFailsOnlyIfItDiffersAgain) {
  save_differently({"correct"});
  EXPECT_EQ(verdict(), "FAIL");
  measure_noise();
  EXPECT_EQ(verdict("correct"), "INCONCLUSIVE noisy");
  saved_otherwise = {"correct"};
  EXPECT_EQ(verdict(), "FAIL");
}

TEST_F(Settling, UnderNoiseARareEventBeforeTheCutIsNoFaultOfTheResume) {
  measure_noise();
  save_differently({"best.pt"}, "best.pt");
  given.copies.clear();
  differs_before_the_cut = true;
  EXPECT_EQ(verdict("best.pt"), "INCONCLUSIVE noisy");
  lost_now = {"/hidden"};
  EXPECT_EQ(verdict(), "FAIL");
}

TEST_F(Settling, UnderNoiseExactEvidenceFailsWithoutBeingRepeated) {
  measure_noise();
  given.grounds = {{.kind = Kind::kDiverged, .run = 1}};
  EXPECT_EQ(verdict(), "FAIL");
}

TEST_F(Settling, ArithmeticThatDiffersInOnlySomeResumesIsNoFailureAndHasNoCause) {
  differs("/first_epoch");
  const Divergence first_step{second.start + 1, Phase::kGradients, Component::kGradients};
  given.grounds = {{.kind = Kind::kDiverged, .run = 1, .causes = {first_step}}};
  given.rulings.add("gradients/w", {Disposition::kLost});
  EXPECT_EQ(verdict(), "FAIL");
  laboratory.may_be_noisy = true;
  for (unlucky_resumes = 0; unlucky_resumes < 2; ++unlucky_resumes) {
    EXPECT_EQ(verdict("gradients/w"), "INCONCLUSIVE noisy");
    EXPECT_THAT(judgement.culprits, IsEmpty());
  }
  EXPECT_EQ(verdict("gradients/w"), "FAIL lost");

  unlucky_resumes = 0;
  given.grounds.front().causes = {{second.start + 1, Phase::kBatch, Component::kData}};
  EXPECT_EQ(verdict(), "FAIL");
}

TEST_F(Settling, ALongerResumeMustDifferAgainIfItsArithmeticMayBeChance) {
  laboratory.may_be_noisy = true;
  differs("/count");
  unlucky_resumes = 2;
  EXPECT_EQ(verdict("count"), "INCONCLUSIVE unproven");
  laboratory.expects_noise = true;
  EXPECT_EQ(verdict("count"), "PASS inert");
  unlucky_after = 900;
  unlucky_resumes = 1;
  EXPECT_EQ(verdict("count"), "INCONCLUSIVE unproven");
  unlucky_resumes = 0;
  lost_later = {"/count"};
  EXPECT_EQ(verdict("count"), "FAIL lost");
  EXPECT_EQ(std::ranges::count_if(made, [](const Experiment& each) { return each.repeat > 0; }), 1);
}

}  // namespace
}  // namespace ckptcheck
