#include "harness/judge/ranks.h"

#include "harness/judge/traced_records_test.h"

namespace ckptcheck {
namespace {

using enum Component;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using ObservedEnough = TracedRecords;

TEST_F(ObservedEnough, TracesOfOtherObserversOrRanksCannotBeCompared) {
  second.other_ranks.push_back(second.trace.value());
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  EXPECT_THAT(judged().grounds.at(0).detail, HasSubstr("2 traces from the probe"));
  second.other_ranks.clear();
  second.trace->probe.reset();
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  EXPECT_THAT(judged().grounds.at(0).detail, HasSubstr("from the trainer"));
}

TEST_F(ObservedEnough, AResumeCanPassWithoutTheStateAtTheStartOfARun) {
  for (Record* run : {&whole, &first, &second}) {
    run->trace->start.reset();
    EXPECT_EQ(verdict(), "PASS");
    EXPECT_THAT(judged().unchanged, IsEmpty());
  }
  train_otherwise(second, 8);
  EXPECT_EQ(verdict(), "FAIL gradients/w");
}

TEST_F(ObservedEnough, ATrainersOwnTraceMustShowTheSameInBothRunsAtEveryStep) {
  let_the_trainer_write_its_traces();
  EXPECT_EQ(verdict(), "PASS");
  const Step complete = at(second, 9);
  at(second, 9).inputs.erase(kData);
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  at(second, 9) = complete;
  at(second, 9).loss.reset();
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  EXPECT_THAT(judged().grounds.at(0).detail, HasSubstr("loss at step 9"));
}

TEST_F(ObservedEnough, TheProbeMayMissALossOnlyIfEveryBitAgrees) {
  policy.tolerance.rtol = 1e-3;
  at(second, 9).loss.reset();
  EXPECT_EQ(verdict(), "PASS");
  train_otherwise(second, 8);
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
}

TEST_F(ObservedEnough, AToleranceNeedsLosses) {
  in_every_step([](Step& step) { step.loss.reset(); });
  EXPECT_EQ(verdict(), "PASS");
  policy.tolerance.rtol = 1e-3;
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
}

TEST_F(ObservedEnough, BothRunsMustShowTheirFinalWeights) {
  for (Record* run : {&whole, &second}) {
    start_over();
    run->trace->end->state[kWeights].clear();
    EXPECT_EQ(verdict(), "INCONCLUSIVE") << run->name;
  }
}

TEST_F(ObservedEnough, AComponentThatOneRunLacksAtTheEndIsNeverTakenForEqual) {
  second.trace->end->state.erase(kOptimizer);
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(judged().unobserved, Contains("optimizer"));
  let_the_trainer_write_its_traces();
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
}

TEST_F(ObservedEnough, AResumeThatStopsBeforeItsControlIsComparedUpToItsLastUpdate) {
  second = probed_run("second", 7, 10);
  second.trace->end->state[kWeights]["w"] = Value("the best ones, loaded for an export");
  EXPECT_EQ(verdict(), "PASS");
  in_further_controls([](Record& run) { train_otherwise(run, 11); });
  train_otherwise(second, 10);
  EXPECT_EQ(verdict(), "FAIL gradients/w");
}

using NoisyTraces = TracedRecords;

TEST_F(NoisyTraces, ControlsThatDifferOnlyAfterTheirLastStepExcuseNoTraining) {
  train_otherwise(second, 8);
  in_further_controls([](Record& run) { run.trace->end->state[kOptimizer]["m"] = Value(0); });
  EXPECT_EQ(verdict(), "FAIL gradients/w");
  in_further_controls([](Record& run) { train_otherwise(run, 2); });
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
}

TEST_F(NoisyTraces, UnderAToleranceABatchMayVaryAsItDoesBetweenTheControls) {
  policy.tolerance.rtol = 1e-3;
  const auto vary = [](Record& run) {
    train_otherwise(run, 8);
    at(run, 9).inputs[kData]["batch/0"] = Value(0);
  };
  vary(second);
  EXPECT_EQ(verdict(), "FAIL data/batch/0");
  in_further_controls(vary);
  EXPECT_EQ(verdict(), "PASS");
  at(second, 10).loss = 9;
  EXPECT_EQ(verdict(), "FAIL gradients/loss");
}

TEST_F(NoisyTraces, ALossBeyondTheToleranceIsNoFailIfTheControlsDrawOtherNumbers) {
  policy.tolerance.rtol = 1e-3;
  train_otherwise(second, 8);
  at(second, 10).loss = 9;
  in_further_controls([](Record& run) {
    at(run, 2).inputs[kRng]["torch"] = at(run, 2).after.state[kRng]["torch"] = Value(0);
  });
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
}

TEST_F(NoisyTraces, AParameterWithNoGradientFailsUnlessAControlHasNoneEither) {
  in_every_step([](Step& step) { step.gradients.value()["bias"] = Value(1); });
  in_further_controls([](Record& run) { train_otherwise(run, 2); });
  at(second, 8).after.state[kOptimizer].clear();
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  at(second, 9).gradients->erase("bias");
  EXPECT_EQ(verdict(), "FAIL gradients/bias");
  in_further_controls([](Record& run) { at(run, 4).gradients->erase("bias"); });
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
}

}  // namespace
}  // namespace ckptcheck
