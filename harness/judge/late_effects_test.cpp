#include "harness/judge/late_effects.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "harness/judge/laboratory_test.h"

namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::Lt;

constexpr std::int64_t kCut = 7;
constexpr std::int64_t kTooFewForALongerRun = 20;

// `/count` differs, and the script tests it at train.py:40. It and `/step` grow by one in each step.
class LateSearches : public testing::Test, public ScriptedLaboratory {
 protected:
  Value notes_after(std::int64_t step) const {
    Value::List ahead;
    for (const Threshold& each : thresholds) {
      if (each.at <= step) continue;
      ahead.emplace_back(Value::Table{{"place", each.place},
                                      {"at", each.at},
                                      {"is_guess", each.is_guess},
                                      {"is_a_length", each.is_a_length}});
    }
    if (threshold_recedes) ahead.emplace_back(Value::Table{{"place", "train.py:40"}, {"at", step + 100}});
    Value notes =
        Value::Table{{"thresholds", ahead}, {"rates", Value::Table{{"/count", 1.0}, {"/step", 1.0}}}};
    notes["about"]["/count"]["tests"] = Value::List{"train.py:40"};
    return notes;
  }

  Outcome answer(const Experiment& experiment) const override {
    if (!experiment.advance.empty())
      return advanced ? Outcome(ExperimentResult{.impact = {*advanced, 50'001}}) : std::nullopt;
    return ExperimentResult{.reach = std::min(experiment.total, blows_up_at),
                            .affordable = affordable,
                            .live = live,
                            .notes = notes_after(experiment.total)};
  }

  LateEffects search(std::int64_t total = 12) {
    made.clear();
    const ExperimentResult survey{.is_over = is_over, .affordable = affordable, .notes = notes_after(total)};
    return find_late_effects({suspects, survey, total, kCut, {}, known}, laboratory);
  }

  std::vector<std::int64_t> longer_runs() const {
    std::vector<std::int64_t> totals;
    for (const Experiment& each : made) {
      if (each.advance.empty()) totals.push_back(each.total);
    }
    return totals;
  }

  std::size_t advances() const { return made.size() - longer_runs().size(); }

  static std::vector<bool> crossed(const LateEffects& late) {
    std::vector<bool> flags;
    flags.reserve(late.thresholds.size());
    for (const Threshold& each : late.thresholds) flags.push_back(each.was_crossed);
    return flags;
  }

  Suspects suspects{{.path = "/count"}};
  std::optional<Suspects> live = suspects;
  Words known{"/count", "/table"};
  std::vector<Threshold> thresholds;
  std::optional<Effect> advanced = Effect::kNone;
  std::int64_t affordable = 20'000;
  std::int64_t blows_up_at = 1'000'000;
  bool is_over = false;
  bool threshold_recedes = false;
};

TEST_F(LateSearches, AValueThatMovesIsFollowedFurtherThanOneThatDoesNot) {
  EXPECT_EQ(search(10).reach, 5000);
  EXPECT_THAT(longer_runs(), ElementsAre(200, 5000));

  suspects.push_back({.path = "/table", .moves = false});
  live = {suspects.back()};
  EXPECT_THAT(search(10).open, ElementsAre("/table"));
  EXPECT_THAT(longer_runs(), ElementsAre(200, 1200));
}

TEST_F(LateSearches, AThousandStepsAreEnoughForAValueThatDoesNotMove) {
  suspects.front().moves = false;
  EXPECT_TRUE(search(50).is_far());
  EXPECT_THAT(longer_runs(), ElementsAre(1000));
}

TEST_F(LateSearches, AValueThatDoesNotMoveIsFollowedOnlyPastItsOwnThreshold) {
  suspects.front().moves = false;
  thresholds = {{"train.py:40", 3000}};
  EXPECT_GT(search().reach, 3000);
  thresholds = {{"train.py:90", 3000}};
  EXPECT_EQ(search().reach, 1200);
}

TEST_F(LateSearches, TheSearchEndsOnceEveryValueIsEqualAgain) {
  live = Suspects{};
  EXPECT_THAT(search().open, IsEmpty());
  EXPECT_THAT(longer_runs(), ElementsAre(240));
}

TEST_F(LateSearches, ADifferenceThatMovesIntoAnotherVariableIsFollowed) {
  live = Suspects{{.path = "/copy"}};
  EXPECT_EQ(search(10).reach, 5000);
  known.emplace_back("/copy");
  EXPECT_EQ(search(10).reach, 200);
}

TEST_F(LateSearches, AValueIsNotEqualAgainWhileItsHolderOrOneOfItsPartsDiffers) {
  suspects = {{.path = "/buffer/items"}};
  for (const char* path : {"/buffer", "/buffer/items/3"}) {
    live = Suspects{{.path = path}};
    EXPECT_THAT(search().open, ElementsAre("/buffer/items")) << path;
  }
  live = Suspects{{.path = "/buffer/items_seen"}};
  EXPECT_THAT(search().open, IsEmpty());
}

TEST_F(LateSearches, ALongerRunWithNoCensusClearsNothing) {
  live.reset();
  EXPECT_THAT(search().open, ElementsAre("/count"));
}

TEST_F(LateSearches, TheStepsAfterALossThatIsNotFiniteDoNotCount) {
  blows_up_at = 100;
  const LateEffects late = search();
  EXPECT_EQ(late.reach, 100);
  EXPECT_FALSE(late.is_far());
  EXPECT_THAT(late.obstacle, HasSubstr("not finite"));
}

TEST_F(LateSearches, TrainingThatStopsByItselfNeedsNoLongerRun) {
  is_over = true;
  thresholds = {{"train.py:40", 3000}};
  EXPECT_TRUE(search().is_far());
  EXPECT_THAT(made, IsEmpty());
}

TEST_F(LateSearches, AThresholdThatKeepsRecedingDoesNotUseUpTheBudget) {
  threshold_recedes = true;
  EXPECT_FALSE(search().lost);
  EXPECT_EQ(longer_runs().size(), 4U);
}

TEST_F(LateSearches, AnAdvanceMovesEveryCountToJustBeforeAThresholdAndTrainsPastIt) {
  thresholds = {{"train.py:40", 50'000}};
  EXPECT_THAT(crossed(search()), ElementsAre(true));
  const Experiment& advance = made.back();
  ASSERT_THAT(advance.advance, ElementsAre(Key("/count"), Key("/step")));
  for (const auto& [path, amount] : advance.advance)
    EXPECT_THAT(kCut + amount, AllOf(Ge(49'990), Lt(50'000)));
  EXPECT_GT(advance.total, 50'000);
}

TEST_F(LateSearches, AnAdvanceThatDiffersIsALossAndOneThatDoesNotFinishProvesNothing) {
  thresholds = {{"train.py:40", 50'000}};
  advanced = Effect::kTraining;
  EXPECT_EQ(search().lost.value().impact.step, 50'001);
  for (const auto effect :
       std::vector<std::optional<Effect>>{Effect::kCrash, Effect::kUnclear, std::nullopt}) {
    advanced = effect;
    const LateEffects late = search();
    EXPECT_FALSE(late.lost);
    EXPECT_THAT(crossed(late), ElementsAre(false));
  }
}

TEST_F(LateSearches, OneAdvanceCrossesEveryThresholdOfItsStepExceptALength) {
  thresholds = {{"train.py:40", 50'000},
                {"train.py:50", 50'000},
                {.place = "train.py:60", .at = 50'000, .is_a_length = true},
                {"train.py:70", 60'000}};
  EXPECT_THAT(crossed(search()), ElementsAre(true, true, false, true));
  EXPECT_EQ(advances(), 2U);
}

TEST_F(LateSearches, TheSuspectsOwnThresholdComesFirstWhenThereAreTooManyToTry) {
  for (std::int64_t i = 0; i < 10; ++i) thresholds.push_back({"train.py:90", 50'000 + i});
  thresholds.push_back({"train.py:40", 90'000});
  const LateEffects late = search();
  EXPECT_EQ(late.thresholds.front().at, 90'000);
  EXPECT_TRUE(late.thresholds.front().was_crossed);
  EXPECT_FALSE(late.thresholds.back().was_crossed);
}

TEST_F(LateSearches, AGuessAboutAnotherVariableIsTriedOnlyIfNoLongRunWasMade) {
  thresholds = {{.place = "train.py:90", .at = 50'000, .is_guess = true}};
  EXPECT_THAT(crossed(search()), ElementsAre(false));
  affordable = kTooFewForALongerRun;
  EXPECT_THAT(crossed(search()), ElementsAre(true));
}

TEST_F(LateSearches, WithoutATotalInTheCommandOnlyTheSuspectsAreAdvanced) {
  laboratory.can_set_total = false;
  thresholds = {{"train.py:40", 500}};
  EXPECT_THAT(search().obstacle, HasSubstr("{total}"));
  ASSERT_EQ(made.size(), 1U);
  EXPECT_EQ(made.front().total, 0);
  EXPECT_THAT(made.front().advance, ElementsAre(Key("/count")));

  suspects = {{.path = "/table"}};
  EXPECT_THAT(crossed(search()), ElementsAre(false));
  EXPECT_THAT(made, IsEmpty());
}

}  // namespace
}  // namespace ckptcheck
