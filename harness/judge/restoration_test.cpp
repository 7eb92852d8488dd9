#include "harness/judge/restoration.h"

#include <optional>
#include <string>

#include "harness/judge/traced_records_test.h"

namespace ckptcheck {
namespace {

using enum Component;
using Kind = Ground::Kind;
using testing::Contains;

class Restoring : public TracedRecords {
 protected:
  Judgement restored(const Lineage& control = {}) {
    return judged_as(Question::kRestores, {&first, &second}, control);
  }
  std::string alone() { return summary_of(restored()); }
  State& start() { return second.trace->start.value().state; }
};

TEST_F(Restoring, WhatTheProbeSuspectsCountsOnlyIfTheRunAlsoDiffersFromAControl) {
  start()[kWeights]["w"] = Value(0);
  EXPECT_EQ(summary_of(restored({&whole})), "PASS");
  train_otherwise(second, 8);
  EXPECT_EQ(summary_of(restored({&whole})), "FAIL weights/w");
  whole.trace.reset();
  EXPECT_EQ(summary_of(restored({&whole})), "INCONCLUSIVE");
}

TEST_F(Restoring, AControlIsNeededOnlyForASuspicionThatItCouldSettle) {
  EXPECT_FALSE(needs_a_control({&first, &second}));
  lose_weights(second);
  EXPECT_TRUE(needs_a_control({&first, &second}));

  using Change = void (*)(Record&);
  for (const Change change :
       {+[](Record& run) { run.world_size = 2; }, +[](Record& run) { run.trace->steps.clear(); },
        +[](Record& run) { run.trace->steps.pop_back(); },
        +[](Record& run) { run.other_ranks.emplace_back(); }}) {
    Record changed = second;
    change(changed);
    EXPECT_FALSE(needs_a_control({&first, &changed}));
  }
}

TEST_F(Restoring, AWrongNumberOfUpdatesFailsUnlessStepsMaySkipTheirs) {
  second.trace->steps.pop_back();
  EXPECT_EQ(restored().grounds.at(0).kind, Kind::kWrongUpdates);
  second.steady = false;
  EXPECT_EQ(alone(), "PASS");
}

TEST_F(Restoring, TheSavedStateAndTheStartOfTheResumeMustBothBeSeen) {
  first.trace->start.reset();
  EXPECT_EQ(alone(), "PASS");
  second.trace->start.reset();
  EXPECT_EQ(alone(), "INCONCLUSIVE");
  start_over();
  first.trace.reset();
  EXPECT_EQ(alone(), "INCONCLUSIVE");
}

TEST_F(Restoring, ATrainersOwnTraceMustShowEverySavedComponentAtTheStart) {
  let_the_trainer_write_its_traces();
  EXPECT_EQ(alone(), "PASS");
  start().erase(kOptimizer);
  EXPECT_EQ(alone(), "INCONCLUSIVE");
}

TEST_F(Restoring, TheStateOfAnyMomentAfterTheLastUpdateMayBeTheSavedOne) {
  first.trace->end->state[kWeights]["w"] = Value("the best ones, loaded after the save");
  EXPECT_EQ(alone(), "PASS");
  let_the_trainer_write_its_traces();
  EXPECT_EQ(alone(), "PASS");
  at(first, 7).after.state.erase(kWeights);
  EXPECT_EQ(alone(), "FAIL weights/w");
}

TEST_F(Restoring, AParentThatMadeNoStepIsComparedByItsEnd) {
  start_over(0);
  EXPECT_EQ(alone(), "PASS");
  start()[kWeights]["w"] = Value(-1);
  EXPECT_EQ(alone(), "FAIL weights/w");
}

TEST_F(Restoring, AnRngMayBeRestoredFromAnEarlierLookButNotFromBeforeTraining) {
  start()[kRng]["torch"] = Value(-1);
  first.trace->looks = {{0, {{kRng, {{"torch", Value(-1)}}}}}};
  EXPECT_EQ(alone(), "FAIL rng/torch");
  first.trace->looks.front().updates = 5;
  EXPECT_EQ(alone(), "PASS");
}

TEST_F(Restoring, AnRngCountsOnlyIfEitherRunDrawsFromIt) {
  start()[kRng]["torch"] = Value(-1);
  in_every_step([](Step& step) { step.drew.clear(); });
  EXPECT_EQ(alone(), "PASS");
  at(second, 10).drew["step"] = {"torch"};
  EXPECT_EQ(alone(), "FAIL rng/torch");
}

TEST_F(Restoring, InJaxAComponentWithNoVariableYetIsUnobservedAndNotLost) {
  start()[kOptimizer].clear();
  EXPECT_EQ(alone(), "FAIL optimizer/m");
  for (Record* run : all()) run->trace->probe->framework = "jax";
  EXPECT_EQ(alone(), "PASS");
  EXPECT_THAT(restored().unobserved, Contains("optimizer"));
  start()[kWeights] = {{"another name", Value(7)}};
  EXPECT_EQ(alone(), "INCONCLUSIVE");
  second.trace->start.reset();
  EXPECT_EQ(alone(), "INCONCLUSIVE");
}

// `later` resumes the control's last checkpoint, and is told to stop at the cut.
class ResumeFromTheEnd : public testing::Test, public Records {
 protected:
  std::optional<Kind> doubt() {
    trial = {Question::kContinues, {&first, &second}, {&whole}, {{Request::kResumeFromEnd, &later}}};
    const std::optional<Ground> ground = doubt_of_resuming(trial, 1, {});
    return ground ? std::optional(ground->kind) : std::nullopt;
  }
};

TEST_F(ResumeFromTheEnd, WeightsThatAreNeitherTheCutsNorTheEndsProveNothing) {
  EXPECT_EQ(doubt(), std::nullopt);
  set(later, "w", floats({1, 7}));
  EXPECT_EQ(doubt(), Kind::kRetrains);
  set(later, "w", floats({1, 19}));
  EXPECT_EQ(doubt(), Kind::kUnobserved);
  first.last_save.reset();
  EXPECT_EQ(doubt(), Kind::kUnobserved);
}

TEST_F(ResumeFromTheEnd, ARunThatSavesNothingMustHaveReadACheckpoint) {
  later.last_save.reset();
  later.files["config.json"].was_read = true;
  EXPECT_EQ(doubt(), Kind::kUnobserved);
  second.files.at("last").was_read = true;
  EXPECT_EQ(doubt(), std::nullopt);
}

}  // namespace
}  // namespace ckptcheck
