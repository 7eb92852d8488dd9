#include "harness/judge/evaluations.h"

#include <gmock/gmock.h>

#include <cstdint>

#include "harness/judge/records_test.h"

namespace ckptcheck {
namespace {

// The controls evaluate with four passes after step 10.
class EvaluationLengths : public testing::Test, public Records {
 protected:
  EvaluationLengths() {
    probe_all();
    controls_evaluate(10, 4);
  }

  static void evaluate(Record& run, std::int64_t step, std::int64_t passes,
                       const char* site = "train.py:30") {
    run.trace->evaluations[step - run.start].passes[site] = passes;
  }

  void controls_evaluate(std::int64_t step, std::int64_t passes) {
    for (Record* run : controls()) evaluate(*run, step, passes);
  }

  Status status() { return judged().status(); }
};

TEST_F(EvaluationLengths, AShorterEvaluationAfterAResumeFails) {
  evaluate(second, 10, 4);
  EXPECT_EQ(status(), Status::kPass);
  evaluate(second, 10, 3);
  const Ground ground = judged().grounds.at(0);
  EXPECT_EQ(ground.kind, Ground::Kind::kOtherEvaluation);
  EXPECT_EQ(ground.step, 10);
  EXPECT_EQ(ground.due, 4);
  EXPECT_EQ(ground.made, 3);
}

TEST_F(EvaluationLengths, AnEvaluationAtAnotherStepOrFromOtherLinesIsNoFailure) {
  evaluate(second, 9, 1);
  evaluate(second, 10, 1, "train.py:50");
  EXPECT_EQ(status(), Status::kPass);
}

TEST_F(EvaluationLengths, ALengthThatTheControlHasElsewhereIsNoFailure) {
  evaluate(second, 10, 2);
  controls_evaluate(0, 2);
  EXPECT_EQ(status(), Status::kPass);
}

TEST_F(EvaluationLengths, ALengthOnWhichTheControlsDisagreeIsNotBlamedOnTheResume) {
  evaluate(second, 10, 3);
  evaluate(again, 10, 5);
  EXPECT_EQ(status(), Status::kPass);
}

TEST_F(EvaluationLengths, OnlyTheLastEvaluationOfARunThatWasEndedMayBeCutShort) {
  controls_evaluate(12, 4);
  evaluate(second, 12, 1);
  EXPECT_EQ(status(), Status::kFail);
  second.was_ended = true;
  EXPECT_EQ(status(), Status::kPass);
  evaluate(second, 10, 1);
  EXPECT_EQ(status(), Status::kFail);
}

TEST_F(EvaluationLengths, PassesThatACutSplitsMustAddUp) {
  controls_evaluate(7, 4);
  evaluate(first, 7, 3);
  evaluate(second, 7, 1);
  EXPECT_EQ(status(), Status::kPass);
  evaluate(first, 7, 2);
  EXPECT_EQ(status(), Status::kFail);
}

TEST_F(EvaluationLengths, ARunWithNoTraceHasNoEvaluationToCompare) {
  second.trace.reset();
  EXPECT_FALSE(short_evaluation({Question::kContinues, {&first, &second}, {&whole}}, nullptr));
}

}  // namespace
}  // namespace ckptcheck
