#include "harness/judge/acquittal.h"

#include <gmock/gmock.h>

#include <optional>

#include "harness/judge/laboratory_test.h"

namespace ckptcheck {
namespace {

using enum Disposition;
using Kind = Experiment::Kind;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// `/count` still differs after 12 steps, and the script tests it at train.py:40.
class Acquitting : public testing::Test, public ScriptedLaboratory {
 protected:
  Acquitting() { survey.notes["about"]["/count"]["tests"] = Value::List{"src/train.py:40", "/count"}; }

  Outcome answer(const Experiment& experiment) const override {
    const std::optional<Effect> effect = experiment.kind == Kind::kPerturb ? perturbed
                                         : experiment.kind == Kind::kNudge ? nudged
                                                                           : restored;
    if (!effect) return std::nullopt;
    return ExperimentResult{.impact = {contains(experiment.paths, "/count") ? *effect : Effect::kNone},
                            .copies = {"saved_count"},
                            .notes = Value::Table{{"perturbed", Value::list_of(experiment.paths)}}};
  }

  Acquittals acquitted(bool needs_copies = false) {
    return acquit(suspects, survey, late, laboratory, needs_copies);
  }
  Ruling ruling() { return acquitted().rulings.at("/count"); }
  Disposition disposition() { return ruling().disposition; }

  Suspects suspects{{.path = "/count", .actual = 5, .expected = 12}};
  ExperimentResult survey{.notes = Value::Table{}};
  LateEffects late{.reach = 12, .open = {"/count"}};
  std::optional<Effect> perturbed = Effect::kNone, nudged = Effect::kTraining, restored = Effect::kNone;
};

TEST_F(Acquitting, APerturbationThatDoesNotFinishProvesNothing) {
  EXPECT_EQ(disposition(), kInert);
  restored = Effect::kTraining;
  for (const std::optional<Effect> effect : {std::optional(Effect::kUnclear), std::optional<Effect>()}) {
    perturbed = effect;
    EXPECT_EQ(disposition(), kUnproven);
    EXPECT_THAT(ruling().evidence, HasSubstr("no experiment could change it"));
  }
}

TEST_F(Acquitting, AValueThatIsReadStaysUnprovenIfTheBudgetEndsAfterItsPerturbation) {
  perturbed = Effect::kTraining;
  nudged = restored = std::nullopt;
  EXPECT_EQ(disposition(), kUnproven);
}

TEST_F(Acquitting, AValueThatIsEqualAgainIsNotClearedSoonIfItsDifferenceMayHaveMovedOn) {
  late.open.clear();
  late.reach = 240;
  EXPECT_EQ(disposition(), kInert);
  late.has_spread = true;
  EXPECT_EQ(disposition(), kUnproven);
  late.reach = 1200;
  EXPECT_EQ(disposition(), kInert);
}

TEST_F(Acquitting, OnlyItsOwnCertainThresholdKeepsASilentValueUnproven) {
  late.reach = 5000;
  late.thresholds = {{"src/train.py:40", 50'000}};
  EXPECT_EQ(disposition(), kUnproven);
  EXPECT_THAT(ruling().evidence, HasSubstr("act at train.py:40 near step 50000"));
  late.thresholds = {{"/count", 50'000}};
  EXPECT_THAT(ruling().evidence, HasSubstr("act near step 50000"));

  for (const Threshold& harmless :
       {Threshold{"src/train.py:90", 50'000},
        Threshold{.place = "src/train.py:40", .at = 50'000, .is_guess = true},
        Threshold{.place = "src/train.py:40", .at = 50'000, .was_crossed = true}}) {
    late.thresholds = {harmless};
    EXPECT_EQ(disposition(), kInert);
  }
}

TEST_F(Acquitting, AThresholdBeyondTheEndOfTrainingDoesNotCount) {
  late.thresholds = {{"src/train.py:40", 50'000}};
  late.is_over = true;
  EXPECT_EQ(disposition(), kInert);
  EXPECT_THAT(ruling().evidence, HasSubstr("until training stops"));
}

TEST_F(Acquitting, AReadThatHasNotRunIsSettledByCrossingItsThreshold) {
  survey.notes["about"]["/count"]["waits"] = Value::List{"src/train.py:41"};
  EXPECT_EQ(disposition(), kUnproven);
  late.thresholds = {{.place = "src/train.py:40", .at = 500, .was_crossed = true}};
  EXPECT_EQ(disposition(), kInert);
  perturbed = Effect::kTraining;
  EXPECT_EQ(disposition(), kEquivalent);
}

TEST_F(Acquitting, AValueThatNeverChangesIsInertOnlyAfterASurveyOrALongRun) {
  suspects.front().moves = false;
  EXPECT_EQ(disposition(), kInert);
  survey.notes = Value::Table{};
  EXPECT_EQ(disposition(), kUnproven);
  late.reach = 1000;
  EXPECT_EQ(disposition(), kInert);
}

TEST_F(Acquitting, AValueThatOnlyTripsAGuardIsInertAfterAThousandSteps) {
  perturbed = Effect::kStopping;
  nudged = Effect::kNone;
  late.reach = 999;
  EXPECT_EQ(disposition(), kUnproven);
  late.reach = 1000;
  EXPECT_EQ(disposition(), kInert);
  EXPECT_THAT(acquitted().lasting, IsEmpty());
}

TEST_F(Acquitting, ACrossedThresholdSettlesACountButNotAFloatThatTripsAGuard) {
  perturbed = Effect::kStopping;
  nudged = Effect::kNone;
  late.thresholds = {{.place = "src/train.py:40", .at = 500, .was_crossed = true}};
  EXPECT_EQ(disposition(), kEquivalent);
  suspects.front().expected = 0.5;
  EXPECT_EQ(disposition(), kUnproven);
}

TEST_F(Acquitting, AValueThatNoExperimentCanChangeIsInertAfterAThousandStepsAtThisCutOnly) {
  perturbed = Effect::kUnclear;
  late.reach = 1000;
  EXPECT_EQ(disposition(), kInert);
  EXPECT_THAT(acquitted().lasting, IsEmpty());
}

TEST_F(Acquitting, AValueThatIsEqualAgainIsNotBisected) {
  suspects.push_back({.path = "/meter"});
  late.open = {"/meter"};
  perturbed = Effect::kTraining;
  const Acquittals acquittals = acquitted();
  EXPECT_EQ(acquittals.rulings.at("/count").disposition, kInert);
  EXPECT_EQ(acquittals.rulings.at("/meter").disposition, kInert);
  EXPECT_THAT(acquittals.lasting, ElementsAre("/meter"));
  EXPECT_THAT(made, Not(Contains(Field(&Experiment::paths, ElementsAre("/count")))));
}

TEST_F(Acquitting, AValueThatNeverChangesIsPerturbedOnlyToFindItsSavedCopies) {
  suspects.front().moves = false;
  EXPECT_THAT(acquitted(false).copies, IsEmpty());
  EXPECT_THAT(made, IsEmpty());
  EXPECT_THAT(acquitted(true).copies, ElementsAre("saved_count"));
}

}  // namespace
}  // namespace ckptcheck
