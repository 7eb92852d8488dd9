#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/judge/census_differences.h"
#include "harness/judge/investigation.h"
#include "harness/judge/laboratory_test.h"
#include "harness/judge/records_test.h"

// What the census and the experiments make of a judgement that is given.
namespace ckptcheck {
namespace {

using Kind = Ground::Kind;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Settling : public testing::Test, public Records, public ScriptedLaboratory {
 protected:
  Settling() {
    probe_all();
    trial = {Question::kContinues, {&first, &second}, {&whole}, {{Request::kSecondControl, &again}}};
  }

  Outcome answer(const Experiment& experiment) const override {
    if (made.size() > budget) return std::nullopt;
    ExperimentResult result{
        .reach = std::max<std::int64_t>(experiment.total, 12), .affordable = affordable, .notes = notes};
    const auto has = [&](const std::string& path) { return contains(experiment.paths, path); };
    if (experiment.kind == Experiment::Kind::kSurvey) return result;
    if (experiment.kind != Experiment::Kind::kResume) {
      result.notes["perturbed"] = Value::list_of(experiment.paths);
      result.copies = copies;
      if (std::ranges::any_of(read, has)) result.impact = {Effect::kTraining, 2};
      return result;
    }
    Suspects live = live_differences(second, whole);
    live.insert(live.end(), unlisted.begin(), unlisted.end());
    std::erase_if(live, [&](const Suspect& each) { return has(each.path); });
    if (experiment.paths.empty() ? lists : lists_when_restored) result.live = live;
    result.copies = saved_otherwise;
    if (!std::ranges::all_of(lost_now, has) || (differs_before_the_cut && experiment.total == 0)) {
      result.impact = {Effect::kTraining, 8};
    } else if (result.reach >= 900 && !std::ranges::all_of(lost_later, has)) {
      result.impact = {Effect::kTraining, 900, "", true};
    }
    if (experiment.repeat < unlucky_resumes)
      result.impact = {Effect::kTraining, second.start + unlucky_after, "", true};
    return result;
  }

  void differs(const std::string& path, const Value& resumed = 5, const Value& unbroken = 12,
               const std::optional<Value>& repeated = {}) {
    own.looks.front().values[path] = resumed;
    usual.looks.front().values[path] = unbroken;
    other.looks.front().values[path] = repeated.value_or(unbroken);
  }

  void measure_noise() {
    given.is_noisy = policy.measures_noise = true;
    given.noise = Noise{.losses = Noise::Level{.noise = 1e-4}};
  }

  void save_differently(const Words& keys, const std::string& file = "") {
    Ground& ground = given.grounds.emplace_back(Ground{.kind = Kind::kFileDiffers, .file = file});
    for (const std::string& key : keys) ground.differences.push_back({Difference::Kind::kValues, key});
    given.copies = {keys.begin(), keys.end()};
  }

  // The status, and the disposition of one key.
  std::string verdict(const std::string& key = "") {
    second.censuses = own.looks.empty() ? Censuses{} : Censuses{std::make_shared<const Census>(own)};
    whole.censuses = {std::make_shared<const Census>(usual)};
    again.censuses = {std::make_shared<const Census>(other)};
    made.clear();
    judgement = given;
    investigate(trial, policy, laboratory, judgement);
    const auto ruling = judgement.rulings.all().find(key);
    if (ruling == judgement.rulings.all().end()) return std::string(name_of(judgement.status()));
    return fmt::format("{} {}", name_of(judgement.status()), name_of(ruling->second.disposition));
  }

  Census own{.looks = {{"update 12", {}}}}, usual = own, other = own;
  Judgement given, judgement;
  Suspects unlisted;  // what only an experiment sees
  Words lost_now, lost_later, read, copies, saved_otherwise;
  Value notes = Value::Table{};
  std::int64_t affordable = 20'000;
  std::size_t budget = 1000;
  std::int64_t unlucky_after = 1;
  int unlucky_resumes = 0;  // the first so many of each kind choose other kernels
  bool lists = true, lists_when_restored = true, differs_before_the_cut = false;
};

TEST_F(Settling, OnlyAResumeIsInvestigated) {
  differs("/count");
  lost_later = {"/count"};
  EXPECT_EQ(verdict("count"), "FAIL lost");
  trial.runs = {&second};
  EXPECT_EQ(verdict("count"), "PASS");
  EXPECT_THAT(made, IsEmpty());
}

TEST_F(Settling, NoExperimentClearsADamagedFile) {
  differs("/meter");
  given.grounds = {{.kind = Kind::kFileDamaged}};
  EXPECT_EQ(verdict("meter"), "FAIL");
  EXPECT_THAT(made, IsEmpty());
}

TEST_F(Settling, AnUnseededRngIsInertAndASeededOneIsASuspect) {
  lost_later = {"/noise"};
  differs("/noise", "rng a", "rng b", "rng c");
  EXPECT_EQ(verdict("noise"), "PASS inert");
  differs("/noise", "rng a", "rng b");
  EXPECT_EQ(verdict("noise"), "FAIL lost");
}

TEST_F(Settling, ATensorOrAContainerIsNotIncidentalBecauseTheControlsDifferInIt) {
  lost_later = {"/vocabulary"};
  for (const std::string kind : {"tensor", "list", "dict", "set"}) {
    differs("/vocabulary", kind + " a", kind + " b", kind + " c");
    policy.tolerance = {};
    EXPECT_EQ(verdict("vocabulary"), "FAIL lost") << kind;
    policy.tolerance.rtol = 1e-3;
    EXPECT_EQ(verdict("vocabulary"), "PASS noisy") << kind;
  }
}

TEST_F(Settling, AStatedToleranceClearsOnlyTheScoresThatMeetIt) {
  policy.tolerance.rtol = 1e-3;
  whole.metrics = {{.step = 12, .loss = 0.5}};
  again.metrics = {{.step = 12, .loss = 0.5001}};
  lost_later = {"/best"};
  usual.moving = {"/best"};
  differs("/best", 0.5002, 0.5, 0.5001);
  EXPECT_EQ(verdict("best"), "PASS noisy");
  differs("/best", 0.6, 0.5, 0.5001);
  EXPECT_EQ(verdict("best"), "FAIL lost");
  again.metrics = whole.metrics;
  EXPECT_EQ(verdict("best"), "PASS incidental");
}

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

TEST_F(Settling, AfterTheFirstCauseOneThatActsLaterIsFoundToo) {
  given.grounds = {{.kind = Kind::kDiverged, .run = 1}};
  differs("/now");
  differs("/later");
  lost_now = {"/now"};
  lost_later = {"/later"};
  EXPECT_EQ(verdict("later"), "FAIL lost");
  EXPECT_THAT(judgement.restored, ElementsAre("/later", "/now"));

  const auto names_only_the_first = [&] {
    return verdict() == "FAIL" && judgement.restored == Words{"/now"};
  };
  lists_when_restored = false;
  EXPECT_TRUE(names_only_the_first());
  lists_when_restored = true;
  lost_later = {"/hidden"};
  EXPECT_TRUE(names_only_the_first());
  laboratory.inert["/later"] = "nothing reads it";
  EXPECT_TRUE(names_only_the_first());
  EXPECT_TRUE(std::ranges::all_of(made, [](const Experiment& each) { return each.total == 0; }));
}

TEST_F(Settling, InJaxTheOptimizerIsTriedFirstAlthoughNoTracePointsAtIt) {
  given.grounds = {{.kind = Kind::kDiverged, .run = 1}};
  whole.trace->probe->framework = "jax";
  differs("/count");
  unlisted = {{.path = "<unit>/optimizer", .component = Component::kOptimizer}};
  lost_now = {"<unit>/optimizer"};
  EXPECT_EQ(verdict(), "FAIL");
  EXPECT_EQ(made.at(1).paths, lost_now);
}

TEST_F(Settling, ADifferenceAfterAnAdvanceFailsOnlyWithAVerifiedCause) {
  differs("/count");
  affordable = 20;
  notes["rates"]["/count"] = 1.0;
  notes["thresholds"] = Value::List{Value(Value::Table{{"place", "train.py:40"}, {"at", 900}})};
  lost_later = {"/count"};
  EXPECT_EQ(verdict("count"), "FAIL lost");
  lost_later = {"/hidden"};
  EXPECT_EQ(verdict("count"), "INCONCLUSIVE unproven");
}

TEST_F(Settling, ALongerRunThatDiffersFailsWithoutACauseAndNamesTheValuesThatMove) {
  differs("/count");
  differs("/start");
  usual.moving = {"/count"};
  lost_later = {"/hidden"};
  EXPECT_EQ(verdict(), "FAIL");
  EXPECT_THAT(judgement.culprits, IsEmpty());
  EXPECT_THAT(paths_of(judgement.suspects), ElementsAre("/count"));
}

TEST_F(Settling, TheVariablesOfALoopThatHasReturnedAreListedByAnExperiment) {
  usual.notes["saves_after_its_loop"] = true;
  unlisted = {{"train()/patience", 0, 3}};
  lost_later = {"train()/patience"};
  EXPECT_EQ(verdict("patience"), "FAIL lost");
  lists = false;
  verdict();
  EXPECT_THAT(judgement.unobserved, Contains("live state"));
  budget = 0;
  verdict();
  EXPECT_THAT(judgement.unobserved, Contains("live state"));
}

TEST_F(Settling, WhatWasInertInAnotherCaseIsTestedAgainOnlyToClearASavedNumber) {
  differs("/meter");
  laboratory.inert["/meter"] = "nothing reads it";
  EXPECT_EQ(verdict("meter"), "PASS inert");
  EXPECT_THAT(made, IsEmpty());
  save_differently({"mean"});
  EXPECT_EQ(verdict(), "FAIL");
  copies = {"mean"};
  EXPECT_EQ(verdict("mean"), "PASS inert");
}

TEST_F(Settling, ASavedNumberMayFollowAValueThatDifferedOnlyAtTheCut) {
  save_differently({"mean"}, "step-8");
  copies = {"mean"};
  unlisted = {{.path = "<unit>/gradients"}};
  EXPECT_EQ(verdict(), "FAIL");
  unlisted.push_back({"/meter", 0.0, 1.5});
  EXPECT_EQ(verdict("mean"), "PASS inert");
}

TEST_F(Settling, NoSavedNumberIsClearedWhileASuspectIsUnproven) {
  save_differently({"mean"}, "step-8");
  copies = {"mean"};
  differs("/meter");
  differs("/count");
  read = {"/count"};
  EXPECT_EQ(verdict("count"), "PASS equivalent");
  affordable = 20;
  EXPECT_EQ(verdict("count"), "FAIL unproven");
  budget = 0;
  EXPECT_EQ(verdict("meter"), "FAIL unproven");
  EXPECT_EQ(judgement.grounds.size(), 1U);
}

TEST_F(Settling, WithNoCensusOfOneMomentAnRngThatHasNotActedYetIsNoPass) {
  own.looks.front().at = "update 11";
  given.rulings.add("rng/unused", {Disposition::kInert, "", false, true});
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(judgement.unobserved, Contains("live state"));
  for (const char* key : {"rng/numpy", "rng/python"})
    given.rulings.add(key, {Disposition::kInert, "", true, true});
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  own.looks.clear();
  EXPECT_EQ(verdict(), "INCONCLUSIVE");
  EXPECT_EQ(judgement.grounds.size(), 1U);
}

TEST_F(Settling, OnlyALongerResumeVouchesForWhatTheCensusCouldNotRead) {
  usual.left_out = {"/lines"};
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_EQ(made.back().total, kStepsForFixed);
  const auto learnt = judgement.inert;

  lost_later = {"/lines"};
  EXPECT_EQ(verdict(), "FAIL");
  EXPECT_THAT(judgement.culprits, IsEmpty());
  EXPECT_THAT(judgement.unread, ElementsAre("lines"));

  policy.ignore = {"lines"};
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(made, IsEmpty());

  // What one case has shown spares the next the run, but excuses no difference that it sees.
  policy.ignore = {};
  laboratory.inert = learnt;
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(made, IsEmpty());
  ++second.start;
  EXPECT_EQ(verdict(), "FAIL");
  --second.start;
  differs("/lines");
  EXPECT_EQ(verdict("lines"), "FAIL lost");
}

TEST_F(Settling, WhatOnlyTheResumedRunLeftOutCountsIfTheControlHasItToo) {
  lost_later = {"/table"};
  own.left_out = {"/checkpoint/model"};
  EXPECT_EQ(verdict(), "PASS");
  own.left_out.emplace_back("/table");
  differs("/table", "list[9] a1 sampled", "list[9] a1 b2");
  EXPECT_EQ(verdict(), "FAIL");
  EXPECT_THAT(judgement.unread, ElementsAre("table"));
}

TEST_F(Settling, AValueThatOneRunHashedWholeIsComparedByItsSample) {
  differs("/table", "tensor float32[9] a1 sampled", "tensor float32[9] a1 b2");
  differs("/equal", "list[9] a1 b2", "list[9] a1 sampled");
  differs("/other_sample", "list[9] a1 sampled", "list[9] a3 b2");
  differs("/other_middle", "list[9] a1 b2", "list[9] a1 b4");
  differs("/unhashed", "tensor sampled", "tensor a1");
  verdict();
  EXPECT_THAT(paths_of(live_differences(second, whole)),
              ElementsAre("/other_middle", "/other_sample", "/unhashed"));
}

TEST_F(Settling, APassSaysWhatTheCensusCouldNotSee) {
  own.left_out = {"main()/replay/items", "main()"};
  usual.failure = "a RecursionError";
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(judgement.left_out, ElementsAre("main()", "replay.items"));
  EXPECT_THAT(judgement.notes, ElementsAre(HasSubstr("RecursionError")));
}

}  // namespace
}  // namespace ckptcheck
