#include "harness/judge/investigation.h"

#include <gmock/gmock.h>

#include <bit>
#include <deque>

#include "harness/judge/census_differences.h"
#include "harness/judge/records_test.h"

namespace ckptcheck {
namespace {

using enum Disposition;
using Kind = Experiment::Kind;
using testing::ElementsAre;
using testing::IsEmpty;

// A script on paper. Its experiments come out as the members below say.
class Investigation : public testing::Test {
 protected:
  Investigation() { records.probe_all(); }

  void differs(const std::string& path, const Value& resumed, const Value& unbroken, const Value& again) {
    own.emplace(path, resumed);
    usual.emplace(path, unbroken);
    repeated.emplace(path, again);
  }
  void differs(const std::string& path) { differs(path, 5, 12, 12); }

  ExperimentResult answer(const Experiment& experiment) const {
    ExperimentResult result{
        .reach = std::max<std::int64_t>(experiment.total, 12), .affordable = affordable, .notes = notes};
    const auto has = [&](const std::string& path) { return contains(experiment.paths, path); };
    if (experiment.kind == Kind::kPerturb || experiment.kind == Kind::kNudge) {
      result.notes["perturbed"] = Value::list_of(experiment.paths);
      result.copies = copies;
      if (std::ranges::any_of(read, has)) result.impact = {Effect::kTraining, 2};
    }
    if (experiment.kind != Kind::kResume) return result;
    result.live = live_differences(records.second, records.whole);
    std::erase_if(*result.live, [&](const Suspect& each) { return has(each.path); });
    if (result.reach >= bites_at && !std::ranges::all_of(lost, has))
      result.impact = {Effect::kTraining, bites_at};
    if (std::ranges::any_of(offsets, has)) result.impact = {Effect::kTraining, 8};
    if (crashes && experiment.total > 0) result.impact = {Effect::kCrash};
    return result;
  }

  Judgement investigated() {
    const auto census = [](const LiveValues& values) {
      return Censuses{std::make_shared<const Census>(Census{.looks = {{"update 12", values}}})};
    };
    for (Record* run : records.controls()) run->censuses = census(run == &records.whole ? usual : repeated);
    records.second.censuses = census(own);
    Judgement judgement = records.judged();
    laboratory.run = [&](const Experiment& experiment) {
      return results.size() < budget ? &results.emplace_back(answer(experiment)) : nullptr;
    };
    investigate(records.trial, records.policy, laboratory, judgement);
    return judgement;
  }

  static Words culprits_of(const Judgement& judgement) {
    Words names;
    for (const Culprit& each : judgement.culprits) names.push_back(each.values.front().variable());
    return names;
  }

  static Disposition disposition_of(const Judgement& judgement, const std::string& key) {
    return judgement.rulings.all().at(key).disposition;
  }

  Records records;
  LiveValues own{{"/step", 12}}, usual = own, repeated = own;
  Words lost, read, offsets, copies;
  std::int64_t bites_at = 900;
  std::int64_t affordable = 20'000;
  std::size_t budget = 1000;
  bool crashes = false;
  Value notes = Value::Table{};
  Laboratory laboratory{.can_set_total = true};
  std::deque<ExperimentResult> results;
};

TEST_F(Investigation, EqualLiveStateNeedsNoFurtherRun) {
  EXPECT_EQ(investigated().status(), Status::kPass);
  EXPECT_THAT(records.asked, IsEmpty());
  EXPECT_THAT(results, IsEmpty());
}

TEST_F(Investigation, ATimeIsExcusedByTheSecondControlAlone) {
  differs("/began", 3.5, 1.5, 2.5);
  EXPECT_EQ(disposition_of(investigated(), "began"), kIncidental);
  EXPECT_THAT(results, IsEmpty());
}

TEST_F(Investigation, AnObjectIsComparedUnderWhicheverNameEachRunFoundIt) {
  usual = repeated = {{"/a", "object Stopper user"}, {"/a/bad", 3}, {"/b", "@/a"}};
  own = {{"/b", "object Stopper user"}, {"/b/bad", 3}, {"/a", "@/b"}};
  EXPECT_EQ(investigated().status(), Status::kPass);
  EXPECT_THAT(results, IsEmpty());
}

TEST_F(Investigation, TheSmallestSetIsFoundWhereverItLiesAmongTheSuspects) {
  constexpr int kSuspects = 7;
  for (int i = 0; i < kSuspects; ++i) differs(fmt::format("/v{}", i));
  for (int a = 0; a < kSuspects; ++a) {
    for (int b = a + 1; b < kSuspects; ++b) {
      results.clear();
      lost = {fmt::format("/v{}", a), fmt::format("/v{}", b)};
      const Judgement judgement = investigated();
      EXPECT_EQ(judgement.status(), Status::kFail);
      EXPECT_THAT(culprits_of(judgement), ElementsAre(lost[0].substr(1), lost[1].substr(1)));
      EXPECT_EQ(judgement.late.step, 900);
    }
  }
}

TEST_F(Investigation, AValueWithAnOffsetDoesNotHideTheCause) {
  differs("/local_step");
  differs("/patience");
  lost = {"/patience"};
  offsets = {"/local_step"};
  EXPECT_THAT(culprits_of(investigated()), ElementsAre("patience"));
}

TEST_F(Investigation, AValueWithAnOffsetDoesNotHideTwoCauses) {
  for (const char* path : {"/counts", "/history", "/local_step"}) differs(path);
  lost = {"/counts", "/history"};
  offsets = {"/local_step"};
  EXPECT_THAT(culprits_of(investigated()), ElementsAre("counts", "history"));
}

TEST_F(Investigation, BeingReadAloneIsNoLoss) {
  differs("/count");
  differs("/meter");
  read = {"/count"};
  const Judgement judgement = investigated();
  EXPECT_EQ(judgement.status(), Status::kPass);
  EXPECT_EQ(disposition_of(judgement, "count"), kEquivalent);
  EXPECT_EQ(disposition_of(judgement, "meter"), kInert);
  EXPECT_THAT(judgement.inert, ElementsAre(testing::Key("/meter")));
}

TEST_F(Investigation, WhatIsReadAndCannotBeRunLongerIsUnproven) {
  differs("/count");
  read = {"/count"};
  affordable = 20;
  EXPECT_EQ(investigated().status(), Status::kInconclusive);
  offsets = {"/count"};
  EXPECT_EQ(disposition_of(investigated(), "count"), kEquivalent);
}

TEST_F(Investigation, SilenceProvesNothingWhileAReadHasNotRun) {
  differs("/replay");
  affordable = 20;
  EXPECT_EQ(investigated().status(), Status::kPass);
  notes["about"]["/replay"]["waits"] = Value::List{"train.py:40"};
  EXPECT_EQ(disposition_of(investigated(), "replay"), kUnproven);
}

TEST_F(Investigation, NoBudgetGivesAPassOrACauseThatIsNone) {
  for (const char* path : {"/a", "/b", "/c", "/d"}) differs(path);
  lost = {"/c"};
  for (budget = 0; budget < 20; ++budget) {
    results.clear();
    const Judgement judgement = investigated();
    EXPECT_NE(judgement.status(), Status::kPass) << budget;
    EXPECT_THAT(culprits_of(judgement), testing::AnyOf(IsEmpty(), ElementsAre("c"))) << budget;
  }
}

TEST_F(Investigation, ACrashOfAnExperimentIsNeitherAFailNorAPass) {
  differs("/count");
  crashes = true;
  EXPECT_EQ(investigated().status(), Status::kInconclusive);
}

TEST_F(Investigation, ASavedNumberIsClearedOnlyIfItFollowsAnInertValue) {
  records.saved("mean", 1.5, 2.5, 3.5);
  differs("/meter");
  EXPECT_EQ(investigated().status(), Status::kFail);
  copies = {"mean"};
  EXPECT_EQ(investigated().status(), Status::kPass);
  read = {"/meter"};
  EXPECT_EQ(investigated().status(), Status::kFail);
}

TEST_F(Investigation, ACountThatTheResumeRoundedToAFloatIsNeverCleared) {
  constexpr std::int32_t kTokens = (1 << 24) + 1;
  Tensor count = floats({std::bit_cast<float>(kTokens)});
  count.dtype = DType::kI32;
  for (Record* run : records.all())
    Records::set(*run, "tokens", run == &records.second ? floats({1 << 24}) : count);
  differs("/tokens");
  copies = {"tokens"};
  EXPECT_EQ(investigated().status(), Status::kFail);
}

TEST_F(Investigation, SavedWeightsAreNeverCleared) {
  for (Record* run : records.all())
    Records::set(*run, "shadow", floats({1, run == &records.second ? 2.0F : 3.0F}));
  differs("/shadow");
  copies = {"shadow"};
  EXPECT_EQ(investigated().status(), Status::kFail);
}

TEST_F(Investigation, ADeclarationCoversAllThatAnObjectHolds) {
  differs("main()/stopper/bad");
  lost = {"main()/stopper/bad"};
  records.policy.ignore = {"stopper"};
  EXPECT_EQ(disposition_of(investigated(), "stopper.bad"), kDeclared);
}

}  // namespace
}  // namespace ckptcheck
