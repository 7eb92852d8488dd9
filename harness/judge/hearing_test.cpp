#include <cmath>

#include "harness/judge/file_trial_test.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using enum Component;
using enum Request;

class MissingEvidence : public FileTrial {
 protected:
  static Trace& trace_of(Record& run) { return run.trace.value(); }

  void reshard() {
    policy.tolerance.rtol = 1e-4;
    for (Record* run : all()) run->world_size = run == &second ? 1 : 2;
  }
};

TEST_F(MissingEvidence, ARecoveryMustSaveIfAResumeFromAnIntactFolderDoes) {
  for (const bool traced : {false, true}) {
    ask_about_recovery();
    save(second, {});
    if (traced) probe_all();
    EXPECT_EQ(verdict(), "PASS") << traced;
    second.files.clear();
    second.last_save.reset();
    EXPECT_THAT(kinds(), ElementsAre(Kind::kNotSaved)) << traced;
    whole.files.clear();
    whole.last_save.reset();
    EXPECT_EQ(verdict(), traced ? "PASS" : "SKIP");
  }
}

TEST_F(MissingEvidence, ARecoveryThatLeavesNoTraceIsNotJudgedByItsLog) {
  ask_about_recovery();
  probe_all();
  second.trace.reset();
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
}

TEST_F(MissingEvidence, InARecoveryEqualWeightsDoNotOutrankTheLog) {
  ask_about_recovery();
  second.metrics.back().loss = 5;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
}

TEST_F(MissingEvidence, TracesOfTheProbeAndOfTheTrainerCannotBeCompared) {
  probe_all();
  trace_of(second).probe.reset();
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
}

TEST_F(MissingEvidence, AnExperimentProvesNothingIfItsControlBlowsUpOrNothingIsShared) {
  question = Question::kExperiment;
  EXPECT_EQ(verdict(), "PASS");
  for (Record* run : all()) {
    run->files.clear();
    run->last_save.reset();
  }
  EXPECT_EQ(verdict(), "PASS");
  for (Record* run : {&whole, &second}) run->metrics.back().loss = HUGE_VAL;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNotFinite));
  log_nothing();
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNothingToCompare));
}

TEST_F(MissingEvidence, RunsOfDifferentLengthsAreNotSaidToAgree) {
  question = Question::kAgrees;
  chain = {&again};
  probe_all();
  EXPECT_EQ(verdict(), "PASS");
  again.was_ended = true;
  trace_of(again).steps.pop_back();
  answers[kSecondControl] = &third;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
}

TEST_F(MissingEvidence, ADifferenceIsNotBlamedOnTheResumeIfTheFurtherControlsCannotBeCompared) {
  for (const bool measures_noise : {false, true}) {
    policy.measures_noise = measures_noise;
    probe_all();
    shift_losses(second, 0.5);
    EXPECT_EQ(verdict(), "FAIL");
    for (Record* run : {&again, &third}) trace_of(*run).steps.pop_back();
    EXPECT_THAT(kinds(), ElementsAre(Kind::kNotReproducible));
    for (Record* run : {&again, &third}) run->trace.reset();
    EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
  }
}

TEST_F(MissingEvidence, AShortEvaluationFailsAlthoughTrainingIsExactOrWithinTheNoise) {
  for (const bool noisy : {false, true}) {
    probe_all();
    if (noisy) add_noise();
    for (Record* run : controls()) trace_of(*run).evaluations[10].passes["train.py:9"] = 4;
    trace_of(second).evaluations[3].passes["train.py:9"] = 4;
    EXPECT_EQ(verdict(), "PASS") << noisy;
    trace_of(second).evaluations[3].passes["train.py:9"] = 1;
    EXPECT_THAT(kinds(), ElementsAre(Kind::kOtherEvaluation)) << noisy;
  }
}

TEST_F(MissingEvidence, AnotherWorldSizeNeedsAToleranceAndWithoutTracesLeavesTheScheduleUnobserved) {
  reshard();
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_TRUE(judgement.unobserved.contains("schedule"));
  policy.tolerance = {};
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNeedsTolerance));
}

TEST_F(MissingEvidence, WeightsThatWereLostInReshardingFailWithoutATolerance) {
  probe_all();
  reshard();
  policy.tolerance = {};
  const Record last = [] {
    Record run = logged_run("last", 12, 12, "/b/out");
    run.world_size = 1;
    return run;
  }();
  chain.push_back(&last);
  trace_of(second).start.value().state[kWeights]["w"] = Value(0);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNotRestored));
}

TEST_F(MissingEvidence, AWrongLearningRateOnAnotherWorldSizeNeverPasses) {
  probe_all();
  reshard();
  EXPECT_EQ(verdict(), "PASS");
  trace_of(second).steps.back().inputs[kSchedule]["rate/Adam/0"] = Value(0.5);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kDiverged));
  for (Record* run : {&again, &third}) run->metrics.back().loss *= 1.01;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNotReproducible));
}

TEST_F(MissingEvidence, ALossThatDiffersBeforeTheControlsDoIsLost) {
  save_no_weights();
  second.metrics.front().loss = 5;
  for (Record* run : {&again, &third}) run->metrics.back().loss = 5;
  ASSERT_EQ(verdict("loss"), "FAIL lost");
  EXPECT_EQ(judgement.grounds.front().step, 8);
  for (Record* run : {&again, &third}) run->metrics.front().loss = 5;
  EXPECT_EQ(verdict("loss"), "INCONCLUSIVE noisy");
}

TEST_F(MissingEvidence, ControlsWhoseWeightsDifferAreNoisyAlthoughTheirLogsAgree) {
  set(second, "w", floats({0, 0}));
  second.metrics.back().loss = 5;
  EXPECT_EQ(verdict("loss"), "FAIL lost");
  for (Record* run : {&again, &third}) set(*run, "w", floats({1, 12.5}));
  EXPECT_EQ(verdict("loss"), "INCONCLUSIVE noisy");
}

TEST_F(MissingEvidence, ALogThatDiffersWithoutACheckpointToCompareStillFails) {
  for (Record* run : all()) {
    run->files.clear();
    run->last_save.reset();
  }
  second.metrics.back().loss = 5;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
}

TEST_F(MissingEvidence, NoThirdControlIsMadeIfTheUserChoseTheHashSeed) {
  for (Record* run : all()) run->hash_seed.reset();
  for (Record* run : {&second, &again}) set(*run, "w", floats({9, 9}));
  EXPECT_EQ(verdict("w"), "INCONCLUSIVE noisy");
  EXPECT_THAT(asked, ElementsAre(kSecondControl));
}

TEST_F(MissingEvidence, TheTrueClockIsTriedIfTheFastOneChangesTrainingOrCannotBeHad) {
  saved("day", "Monday", "Tuesday", "Monday");
  Record hurried = later;
  set(hurried, "w", floats({9, 9}));
  set(hurried, "day", Value("Friday"));
  for (const Record* fast : Lineage{&hurried, nullptr}) {
    answers[kShiftedClock] = fast;
    set(later, "day", Value("Monday"));
    EXPECT_EQ(verdict("day"), "FAIL lost");
    EXPECT_THAT(asked, ElementsAre(kSecondControl, kShiftedClock, kLaterControl));
    set(later, "day", Value("Tuesday"));
    EXPECT_EQ(verdict("day"), "PASS incidental");
  }
  answers[kLaterControl] = nullptr;
  EXPECT_EQ(verdict("day"), "FAIL lost");
}

TEST_F(MissingEvidence, AControlThatBeganBeforeTheResumeEndedCannotRuleOutADate) {
  saved("day", "Monday", "Tuesday", "Monday");
  second.ended = later.began + 1;
  EXPECT_EQ(verdict(), "asks for a run again");
}

TEST_F(MissingEvidence, NoClockIsTriedForACounterThatStartsAgainInANoisyTrainer) {
  for (Record* run : {&again, &third}) set(*run, "w", floats({9, 9}));
  saved("seen", 70, 50, 120);
  EXPECT_EQ(verdict("seen"), "FAIL lost");
  EXPECT_THAT(asked, ElementsAre(kSecondControl, kThirdControl));
}

}  // namespace
}  // namespace ckptcheck
