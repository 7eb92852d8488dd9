#include "harness/judge/settling_test.h"

// What the census and the experiments make of a judgement that is given.
namespace ckptcheck {
namespace {

using Kind = Ground::Kind;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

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
