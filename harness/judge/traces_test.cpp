#include "harness/judge/traces.h"

#include <vector>

#include "harness/judge/traced_records_test.h"

namespace ckptcheck {
namespace {

using enum Component;
using Kind = Ground::Kind;
using testing::ElementsAre;

class RootCauses : public TracedRecords {
 protected:
  static constexpr const char* kRate = "rate/Adam/0";

  void resume_with_rate(double saved, double resumed) {
    first.trace->end->state[kSchedule][kRate] = Value(saved);
    at(second, 8).inputs[kSchedule][kRate] = Value(resumed);
    train_otherwise(second, 8);
  }
};

TEST_F(RootCauses, ALearningRateThatTheStopChangedIsAnErrorInTheSetUp) {
  resume_with_rate(0, 0);
  EXPECT_EQ(verdict(), "ERROR");
  at(second, 8).inputs[kData]["batch/0"] = Value(0);
  EXPECT_EQ(verdict(), "ERROR");
}

TEST_F(RootCauses, ALearningRateThatWasNotRestoredAsItWasSavedFails) {
  resume_with_rate(1.0 / 8, 0);
  EXPECT_EQ(verdict(), "FAIL schedule/rate/Adam/0");
  first.trace->end->state.erase(kSchedule);
  EXPECT_EQ(verdict(), "FAIL schedule/rate/Adam/0");
  first.trace->end.reset();
  EXPECT_EQ(verdict(), "FAIL schedule/rate/Adam/0");
}

TEST_F(RootCauses, ALearningRateThatWasSavedBeforeTheSchedulersStepFails) {
  resume_with_rate(1.0 / 7, 1.0 / 7);
  EXPECT_EQ(verdict(), "FAIL schedule/rate/Adam/0");

  // The last update before the cut was another optimizer's.
  for (Record* run : {&first, &whole, &again}) at(*run, 7).inputs[kSchedule].erase(kRate);
  resume_with_rate(1.0 / 6, 1.0 / 6);
  EXPECT_EQ(verdict(), "FAIL schedule/rate/Adam/0");
}

TEST_F(RootCauses, ASchedulersPositionIsBlamedBeforeTheLearningRateThatFollowsFromIt) {
  at(second, 8).inputs[kSchedule]["Decay/at"] = Value(1);
  at(second, 9).inputs[kSchedule][kRate] = Value(0.5);
  EXPECT_EQ(verdict(), "FAIL schedule/Decay/at");
}

TEST_F(RootCauses, LostStateFailsEvenIfTheRunsAlsoDifferBeforeTheCut) {
  at(first, 3).gradients = Tree{{"w", Value(0)}};
  at(first, 4).inputs[kData]["samples"] = at(first, 4).inputs[kData]["batch/0"] = Value(0);
  at(first, 4).gradients = Tree{{"w", Value(0)}};
  EXPECT_EQ(verdict(), "ERROR");
  lose_weights(second);
  EXPECT_EQ(verdict(), "FAIL weights/w");
}

TEST_F(RootCauses, TheEarlierOfTwoResumesIsBlamed) {
  first = probed_run("first", 0, 3);
  Record middle = probed_run("middle", 3, 7);
  lose_weights(second);
  const auto chain = [&] { return judged_as(Question::kContinues, {&first, &middle, &second}, {&whole}); };
  EXPECT_EQ(summary_of(chain()), "FAIL weights/w");
  EXPECT_EQ(chain().grounds.at(0).run, 2U);
  train_otherwise(middle, 5);
  EXPECT_EQ(summary_of(chain()), "FAIL gradients/w");
  EXPECT_EQ(chain().grounds.at(0).run, 1U);
}

TEST_F(RootCauses, AResumeOfAFinishedRunIsJudgedByItsEnd) {
  start_over(12);
  EXPECT_EQ(verdict(), "PASS");
  second.trace->end->state[kWeights]["w"] = Value(0);
  EXPECT_EQ(verdict(), "FAIL weights/w");
  second.trace->start->state[kWeights]["w"] = Value(0);
  EXPECT_EQ(verdict(), "FAIL weights/w");
  EXPECT_EQ(judged().grounds.at(0).lost.at(0).component, kWeights);
}

TEST_F(RootCauses, AnRngIsSaidNotToBeRestoredOnlyIfTrainingDiffersToo) {
  second.trace->start->state[kRng]["torch"] = Value(0);
  at(second, 8).inputs[kRng]["torch"] = at(second, 8).after.state[kRng]["torch"] = Value(0);
  EXPECT_TRUE(judged().grounds.at(0).lost.empty());
  train_otherwise(second, 8);
  EXPECT_EQ(judged().grounds.at(0).lost.at(0).component, kRng);
}

TEST_F(RootCauses, AWrongOrderOfSamplesIsAFurtherCauseButOtherContentsAreNot) {
  lose_weights(second);
  at(second, 10).inputs[kData]["batch/0"] = Value(0);
  EXPECT_EQ(verdict(), "FAIL weights/w");
  at(second, 10).inputs[kData]["samples"] = Value(0);
  EXPECT_EQ(verdict(), "FAIL data/batch/0 data/samples weights/w");
}

TEST_F(RootCauses, ALearningRateIsAFurtherCauseOnlyIfItFollowsASchedulersPositionAlone) {
  lose_weights(second);
  at(second, 10).inputs[kSchedule][kRate] = Value(0.5);
  EXPECT_EQ(verdict(), "FAIL schedule/rate/Adam/0 weights/w");

  in_every_step([](Step& step) { step.inputs[kSchedule]["Decay/best"] = Value(0.25); });
  at(second, 10).inputs[kSchedule]["Decay/best"] = Value(0.75);
  EXPECT_EQ(verdict(), "FAIL weights/w");

  in_every_step([](Step& step) {
    std::erase_if(step.inputs[kSchedule], [](const auto& entry) { return entry.first != kRate; });
  });
  EXPECT_EQ(verdict(), "FAIL weights/w");
}

TEST_F(RootCauses, ACountOfUpdatesIsNoCauseInAScriptThatMaySkipSome) {
  second.due_updates = 4;
  EXPECT_EQ(judged().grounds.at(0).kind, Kind::kWrongUpdates);
  second.steady = false;
  EXPECT_EQ(verdict(), "PASS");

  later.steady = false;
  later.trace->steps.pop_back();
  EXPECT_EQ(judged_as(Question::kAgrees, {&later}, {&whole}).grounds.at(0).kind, Kind::kWrongUpdates);
}

TEST_F(RootCauses, ATrainersOwnTraceNamesWhatWasLostInsteadOfAWrongCount) {
  let_the_trainer_write_its_traces();
  second.trace->steps.pop_back();
  EXPECT_EQ(judged().grounds.at(0).kind, Kind::kWrongUpdates);
  second.trace->start->state[kOptimizer]["m"] = Value(0);
  EXPECT_EQ(verdict(), "FAIL optimizer/m");
  EXPECT_EQ(judged().grounds.size(), 1U);
}

TEST(CausalOrder, TheBatchComesBeforeTheSettingsAndTheOptimizerBeforeWhatIsComputedFromIt) {
  const auto step_with = [](int value) {
    const Tree tree{{"x", Value(value)}};
    return Step{.inputs = {{kOptimizer, tree}, {kScaler, tree}, {kData, tree}},
                .after = {{}, {{kWeights, tree}, {kOptimizer, tree}, {kOther, tree}}}};
  };
  const Step actual = step_with(1);
  const Step expected = step_with(2);
  std::vector<Component> order;
  for (const Divergence& each : all_divergences({.steps = {&actual}}, {.steps = {&expected}}))
    order.push_back(each.component);
  EXPECT_THAT(order, ElementsAre(kData, kOptimizer, kScaler, kOptimizer, kWeights, kOther));
}

}  // namespace
}  // namespace ckptcheck
