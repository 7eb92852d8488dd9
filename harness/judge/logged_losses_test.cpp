#include <cmath>
#include <tuple>
#include <vector>

#include "harness/judge/file_trial_test.h"
#include "harness/judge/logs.h"
#include "harness/judge/noise_bounds.h"

namespace ckptcheck {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;
using Losses = std::vector<LoggedLoss>;

class LoggedLosses : public FileTrial {
 protected:
  void log_every_third_step() {
    for (Record* run : all())
      std::erase_if(run->metrics, [](const LoggedLoss& each) { return each.step % 3 != 0; });
  }

  LossDistance distance(bool traced = false) {
    return loss_distance({question, chain, {&whole}}, {&again}, traced).value();
  }
};

TEST_F(LoggedLosses, AFurtherRowOfOneStepIsNoDifferenceIfTheOthersAgree) {
  const std::vector<std::tuple<Losses, Losses, bool>> table{{{{3, 9}, {3, 1}}, {{3, 1}}, false},
                                                            {{{3, 1}}, {{3, 9}, {3, 1}}, false},
                                                            {{{3, 9}, {3, 2}}, {{3, 1}}, true},
                                                            {{{3, 2}}, {{3, 9}, {3, 1}}, true},
                                                            {{{3, 1}, {3, 9}}, {{3, 9}, {3, 1}}, true}};
  for (const auto& [actual, expected, differs] : table)
    EXPECT_EQ(first_gap(actual, expected, {}).has_value(), differs) << actual.size() << expected.size();
}

TEST_F(LoggedLosses, UnderAToleranceOnlyTheFirstRowOfASparseLogMayBeAShorterMean) {
  log_every_third_step();
  policy.tolerance.rtol = 1e-3;
  second.metrics.front().loss = 5;
  EXPECT_EQ(verdict(), "PASS");
  second.metrics.back().loss = 5;
  ASSERT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
  EXPECT_EQ(judgement.grounds.front().step, 12);
}

TEST_F(LoggedLosses, OnAnotherWorldSizeTheFirstRowOfASparseLogCountsToo) {
  log_every_third_step();
  policy.tolerance.rtol = 1e-3;
  second.world_size = 2;
  EXPECT_EQ(verdict(), "PASS");
  second.metrics.front().loss = 5;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
}

TEST_F(LoggedLosses, AResumeMayLogPastItsStopOnlyIfTheHarnessEndedIt) {
  save_no_weights();
  second.metrics.push_back({13, 0.01});
  EXPECT_THAT(kinds(), ElementsAre(Kind::kWrongLoggedSteps));
  second.was_ended = true;
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(LoggedLosses, InAnExperimentARunMustStopWhereItsControlStops) {
  question = Question::kExperiment;
  save_no_weights();
  for (Record* run : controls()) run->metrics.resize(10);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kWrongLoggedSteps));
  second.metrics.resize(3);
  EXPECT_EQ(verdict(), "PASS");
  second.metrics.clear();
  EXPECT_THAT(kinds(), ElementsAre(Kind::kWrongLoggedSteps));
}

TEST_F(LoggedLosses, ARecoveryMustLogTheStepsOfAResumeFromAnIntactFolder) {
  ask_about_recovery();
  EXPECT_EQ(verdict(), "PASS");
  second.metrics.erase(second.metrics.begin());
  EXPECT_THAT(kinds(), ElementsAre(Kind::kWrongLoggedSteps));
}

TEST_F(LoggedLosses, TheProbesCountOfStepsShowsWhetherAScriptWithNoLogTrainedAgain) {
  log_nothing();
  whole.counted_steps = 12;
  second.counted_steps = 5;
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(asked, IsEmpty());
  second.counted_steps = 12;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kRetrains));
  second.counted_steps = 6;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
}

TEST_F(LoggedLosses, AfterAnEmergencySaveTheCountMayBeOffByOneStep) {
  log_nothing();
  whole.counted_steps = 12;
  second.uncertain_steps = 1;
  for (const int steps : {4, 6}) {
    second.counted_steps = steps;
    EXPECT_EQ(verdict(), "PASS") << steps;
  }
  second.counted_steps = 7;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
}

TEST_F(LoggedLosses, ARunThatTheHarnessEndedIsVouchedForOnlyByTheCountOfTheLastRun) {
  Record middle = logged_run("middle", 7, 9, "/b/out");
  second = logged_run("second", 9, 12, "/b/out");
  chain = {&first, &middle, &second};
  log_nothing();
  middle.metrics.clear();
  middle.was_ended = true;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
  second.counted_steps = 3;
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(LoggedLosses, ALogThatStartsAfterTheCutCannotShowThatTheRunResumed) {
  EXPECT_EQ(verdict(), "PASS");
  for (Record* run : all())
    std::erase_if(run->metrics, [](const LoggedLoss& each) { return each.step < 10; });
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
  EXPECT_THAT(asked, Contains(Request::kResumeFromEnd));
}

TEST_F(LoggedLosses, AnEvaluationAtTheStartIsNoRepeatedStep) {
  log_every_third_step();
  for (Record* run : all()) run->metrics.insert(run->metrics.begin(), {0, 2});
  second.metrics.insert(second.metrics.begin() + 1, {7, 0.4});
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(asked, Not(Contains(Request::kResumeFromEnd)));
  second.metrics.insert(second.metrics.begin() + 1, {3, 1.0 / 3});
  EXPECT_THAT(kinds(), ElementsAre(Kind::kWrongLoggedSteps));
}

TEST_F(LoggedLosses, TheDistanceOfAStepWithAFurtherRowIsThatOfTheNearest) {
  for (Record* longer : {&second, &whole}) {
    longer->metrics.insert(longer->metrics.end() - 1, {12, 9});
    EXPECT_EQ(distance().gap, 0);
    longer->metrics.back().loss += 0.5;
    EXPECT_NEAR(distance().gap, 0.5, 1e-9);
    longer->metrics.pop_back();
    longer->metrics.back().loss = 1.0 / 12;
  }
}

TEST_F(LoggedLosses, TheDistanceLeavesOutAShorterMeanAndRowsThatTheControlLacks) {
  log_every_third_step();
  second.metrics = {{9, 5}, {10, 5}, {12, 1.0 / 12}, {15, 5}};
  EXPECT_EQ(distance().gap, 0);
  second.metrics.at(2).loss += 0.5;
  EXPECT_NEAR(distance().gap, 0.5, 1e-9);
  second.metrics.clear();
  EXPECT_EQ(distance().pairs.size(), 2);
}

TEST_F(LoggedLosses, ALossThatIsNotFiniteIsInfinitelyFarFromAnyOtherKind) {
  const std::vector<std::tuple<double, double, double>> table{{NAN, NAN, 0},
                                                              {HUGE_VAL, HUGE_VAL, 0},
                                                              {NAN, 1, HUGE_VAL},
                                                              {1, NAN, HUGE_VAL},
                                                              {HUGE_VAL, 1, HUGE_VAL}};
  for (const auto& [resumed, unbroken, gap] : table) {
    second.metrics.back().loss = resumed;
    whole.metrics.back().loss = unbroken;
    EXPECT_EQ(distance().gap, gap) << resumed << " " << unbroken;
    EXPECT_TRUE(std::isfinite(distance().scale));
  }
}

TEST_F(LoggedLosses, RoundingExplainsAsMuchAsTheTypeOrTheDigitsOfTheLossesHide) {
  const auto log_always = [&](double loss) {
    for (Record* run : all()) {
      for (LoggedLoss& each : run->metrics) each.loss = loss;
    }
  };
  for (const double epsilon : {0x1p-7, 0x1p-10, 0x1p-23}) {
    log_always(1 + epsilon);
    EXPECT_EQ(distance().epsilon, epsilon);
  }
  log_always(1.234);
  EXPECT_NEAR(distance().floor, 0.002, 1e-9);
  log_always(1e-6 / 3);
  EXPECT_LT(distance().floor, 1e-12);
}

TEST_F(LoggedLosses, AStepWhoseLossOneTraceLacksAddsNoDistance) {
  probe_all();
  second.trace.value().steps.front().loss.reset();
  whole.trace.value().steps.back().loss.reset();
  EXPECT_EQ(distance(true).pairs.size(), 10);
  EXPECT_EQ(distance(true).gap, 0);
}

}  // namespace
}  // namespace ckptcheck
