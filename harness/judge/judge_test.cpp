#include <gmock/gmock.h>

#include <cmath>

#include "harness/judge/investigation.h"
#include "harness/judge/records_test.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Kind = Ground::Kind;
using enum Component;
using enum Request;

class Judge : public testing::Test, public Records {
 protected:
  // The status, and the disposition of one key.
  std::string verdict(const std::string& key = "") {
    judgement = judged();
    const auto ruling = judgement.rulings.all().find(key);
    return std::string(name_of(judgement.status())) +
           (ruling != judgement.rulings.all().end() ? fmt::format(" {}", name_of(ruling->second.disposition))
                                                    : "");
  }

  std::vector<Kind> kinds() {
    std::vector<Kind> all;
    for (const Ground& ground : judged().grounds) all.push_back(ground.kind);
    return all;
  }

  void beside(const std::string& path, Origin origin, const Leaf& resumed, const Leaf& unbroken) {
    for (Record* run : all()) {
      run->files[path] = file_of(path, {{path + "/key", run == &second ? resumed : unbroken}});
      run->files[path].origin = origin;
    }
  }

  void save_arguments() {
    for (Record* run : all()) {
      set(*run, "args/out", Value(run->live.string()));
      set(*run, "args/optimizer", Value("adam"));
    }
  }

  Judgement judgement;
};

TEST_F(Judge, AnExactResumePassesWithNoFurtherRun) {
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(asked, IsEmpty());
  probe_all();
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(asked, IsEmpty());
}

TEST_F(Judge, ACounterIsLostWhateverItIsCalled) {
  for (const char* key : {"elapsed_steps", "timestamp", "config/start_decay_in", "resume_count", "port"}) {
    Records records;
    records.saved(key, 7, 5, 12);
    const Judgement lost = records.judged();
    EXPECT_EQ(lost.status(), Status::kFail) << key;
    EXPECT_EQ(lost.rulings.all().at(key).disposition, Disposition::kLost);
  }
}

TEST_F(Judge, WhatTheControlsDisagreeOnIsIncidentalUnlessItIsATensorOrAnRng) {
  saved("counter", 0.1, 0.2, 0.3);
  set(again, "counter", Value(0.4));
  EXPECT_EQ(verdict("counter"), "PASS incidental");
  EXPECT_THAT(asked, ElementsAre(kSecondControl));

  saved("state", 1, 2, 3, {kRng});
  set(again, "state", Value(4), {kRng});
  EXPECT_EQ(verdict("state"), "INCONCLUSIVE noisy");
}

TEST_F(Judge, ADateOnWhichTheFirstControlsAgreeIsShownByALaterOne) {
  saved("when", "10:00", "10:01", "10:00");
  EXPECT_EQ(verdict("when"), "FAIL lost");
  set(later, "when", Value("10:01"));
  EXPECT_EQ(verdict("when"), "PASS incidental");
  EXPECT_THAT(asked, ElementsAre(kSecondControl, kShiftedClock));
}

TEST_F(Judge, ATrainerThatNeedsOneHashSeedIsNotNoisy) {
  for (Record* run : {&second, &again}) run->metrics.back().loss = 9;
  for (Record* run : {&second, &again}) set(*run, "w", floats({9, 9}));
  EXPECT_EQ(verdict("w"), "FAIL lost");
  EXPECT_TRUE(judgement.hash_seed_matters);
  EXPECT_THAT(asked, ElementsAre(kSecondControl, kThirdControl));

  third = again;
  EXPECT_EQ(verdict("w"), "INCONCLUSIVE noisy");
}

TEST_F(Judge, APathExcusesOnlyItsOwnPartOfAString) {
  for (Record* run : all())
    set(*run, "note", Value(fmt::format("{{'out': '{}', 'n': {}}}", run->live.string(), run->stop)));
  EXPECT_EQ(verdict("note"), "PASS launch");
  set(second, "note", Value("{'out': '/b/out', 'n': 5}"));
  EXPECT_EQ(verdict("note"), "FAIL lost");
}

TEST_F(Judge, ATimeExcusesOnlyItsOwnPartOfAString) {
  saved("note", "at 10:00:01 seen 7", "at 10:00:02 seen 12", "at 10:00:00 seen 12");
  set(again, "note", Value("at 10:00:03 seen 12"));
  EXPECT_EQ(verdict("note"), "PASS incidental");
  set(second, "note", Value("at 10:00:02 seen 5"));
  EXPECT_EQ(verdict("note"), "FAIL lost");
}

TEST_F(Judge, WhatOnlyTheResumeWasGivenFollowsFromItsLaunch) {
  save_arguments();
  saved("args/a", {}, "/b/out/last", {});
  saved("args/b", false, true, false);
  saved("args/c", 0, 7, 0);
  saved("line", "x\nfrom: null\n", "x\nfrom: /b/out/last\n", "x\nfrom: null\n");
  for (const char* key : {"args/a", "args/b", "args/c", "line"})
    EXPECT_EQ(verdict(key), "PASS launch") << key;
}

TEST_F(Judge, StateDoesNotHideAmongTheArguments) {
  save_arguments();
  const std::vector<std::array<Value, 3>> table{
      {13, 15, 8}, {true, false, true}, {0.5, 0.7, 0.5}, {20, 27, 20}, {false, false, true}};
  for (const auto& [at_cut, resumed, unbroken] : table) {
    saved("args/k", at_cut, resumed, unbroken);
    EXPECT_EQ(verdict("args/k"), "FAIL lost") << resumed.show();
  }
}

TEST_F(Judge, WhichCheckpointIsTheBestIsStateEvenIfItIsTheOneThatWasResumed) {
  for (Record* run : all()) set(*run, "k", Value((run->live / (run == &second ? "last" : "early")).string()));
  EXPECT_EQ(verdict("k"), "FAIL lost");
}

TEST_F(Judge, TheUserAndAPresetOfTheRightReleaseMayDeclareAKey) {
  saved("release", "2.1.0", "2.1.0", "2.1.0");
  saved("flops", 7, 5, 12);
  policy.presets = {
      {.marker = "release", .version_key = "release", .keys = {{"flo*", "an estimate", "2.0", "2.10"}}}};
  EXPECT_EQ(verdict("flops"), "PASS declared");
  policy.presets[0].keys[0].before = "2.1";
  EXPECT_EQ(verdict("flops"), "FAIL lost");
  policy.ignore = {"flops"};
  EXPECT_EQ(verdict("flops"), "PASS declared");
}

TEST_F(Judge, EveryStateFileIsComparedAndAnOutputIsOnlyListed) {
  beside("results", Origin::kApart, Value(1), Value(2));
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(judgement.outputs, ElementsAre("results"));

  second.files.at("results").was_read = true;
  EXPECT_EQ(verdict("results/key"), "FAIL lost");
  beside("results", Origin::kWithSave, Value(1), Value(2));
  EXPECT_EQ(verdict("results/key"), "FAIL lost");
  beside("results", Origin::kApart, floats({1}), floats({2}));
  EXPECT_EQ(verdict("results/key"), "FAIL lost");
  second.files.erase("results");
  EXPECT_EQ(verdict("results"), "FAIL lost");
}

TEST_F(Judge, AnExportWithADateInItsNameIsComparedByItsContents) {
  const auto exported = [](Record& run, int date, float weight) {
    const std::string path = fmt::format("model-{}", date);
    run.files[path] = file_of(path, {{path + "/w", floats({weight})}});
  };
  int date = 100;
  for (Record* run : all()) exported(*run, ++date, 1);
  EXPECT_EQ(verdict(), "PASS");
  exported(second, 103, 2);
  EXPECT_EQ(verdict("model-101/w"), "FAIL lost");
}

TEST_F(Judge, EqualWeightsOutrankALogAndUnequalOnesNeedNone) {
  second.metrics.front().loss = 5;
  second.metrics.insert(second.metrics.begin(), {7, 3});
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(judgement.outputs, ElementsAre("the logged losses"));

  for (Record* run : all()) run->metrics.clear();
  set(second, "w", floats({0, 0}));
  EXPECT_THAT(kinds(), ElementsAre(Kind::kEndsOtherwise));
}

TEST_F(Judge, ALogDecidesIfTheCheckpointHoldsNothingThatTrainingMoves) {
  for (Record* run : all()) set(*run, "w", Value(run->stop));
  second.metrics.back().loss = 5;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
}

TEST_F(Judge, EqualWeightsSayNothingOfTheStepsAfterTheirSave) {
  for (Record* run : all()) run->files.at("last").step = 10;
  first.was_ended = true;
  second.metrics.back().loss = 5;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
  second.metrics.front().loss = 5;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnsavedSteps));
}

TEST_F(Judge, WeightsThatAreExcusedOrNaNAreNoEvidence) {
  for (Record* run : all()) run->metrics.clear();
  from_end = whole;
  for (Record* run : all()) {
    set(*run, "moved", floats({1, float(run->stop)}));
    set(*run, "w", floats({run == &first ? 0 : NAN, NAN}));
  }
  EXPECT_EQ(verdict(), "INCONCLUSIVE");

  double unseeded = 0;
  for (Record* run : all()) {
    for (const char* key : {"moved", "w", "x"}) set(*run, key, Value(++unseeded));
  }
  EXPECT_EQ(verdict("w"), "INCONCLUSIVE incidental");
}

TEST_F(Judge, ACheckpointAfterTheCutMustBeThereAndBeUpToDate) {
  const auto leave = [](Record& run, const std::string& path, std::optional<std::int64_t> step,
                        float weight) -> RunFile& {
    RunFile& file = run.files[path] = file_of(path, {{"w", floats({weight})}});
    file.is_checkpoint = true;
    file.step = step;
    return file;
  };
  for (Record* run : all()) leave(*run, "ckpt-12", 12, 12);
  for (Record* run : controls()) leave(*run, "ckpt-8", 8, 8);
  leave(second, "ckpt-7", 7, 7).written.clear();
  EXPECT_EQ(verdict("ckpt-8"), "FAIL lost");

  leave(second, "ckpt-8", 8, 8);
  for (Record* run : controls()) leave(*run, "ckpt-best", {}, 11);
  leave(second, "ckpt-best", {}, 6).written.clear();
  EXPECT_EQ(verdict("ckpt-best/w"), "FAIL lost");
}

TEST_F(Judge, ARunThatMayHaveTrainedAgainIsTriedFromTheEnd) {
  second.metrics = whole.metrics;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kWrongLoggedSteps));

  second.rewrote_log = true;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
  from_end = first;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kRetrains));
  from_end = whole;
  EXPECT_THAT(kinds(), IsEmpty());
  from_end->last_save.reset();
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
  from_end->files.at("last").was_read = true;
  EXPECT_THAT(kinds(), IsEmpty());
}

TEST_F(Judge, ALostRngDoesNotHideAFrozenLearningRate) {
  probe_all();
  second.trace->start->state[kRng]["torch"] = Value(0);
  for (Step& step : second.trace->steps) {
    step.inputs[kRng]["torch"] = step.after.state[kRng]["torch"] = (*step.gradients)["w"] = Value(0);
  }
  second.trace->steps[3].inputs[kSchedule]["rate/Adam/0"] = Value(0.5);
  const Grounds grounds = judged().grounds;
  ASSERT_EQ(grounds.size(), 2);
  EXPECT_EQ(grounds[0].lost.front().component, kRng);
  EXPECT_EQ(grounds[1].causes.front().component, kSchedule);

  // A scheduler that keeps the best loss passes on what the RNG did to that.
  for (Record* run : all()) {
    for (Step& step : run->trace->steps)
      step.inputs[kSchedule]["Decay/lowest"] = Value(run == &second ? 0.2 : 0.1);
  }
  for (std::size_t i = 0; i < 3; ++i) second.trace->steps[i].inputs[kSchedule]["Decay/lowest"] = Value(0.1);
  EXPECT_EQ(judged().grounds.size(), 1);
}

TEST_F(Judge, ASchedulerThatHasNotActedIsUnprovenWithoutAnExperiment) {
  probe_all();
  for (Step& step : second.trace->steps) step.inputs[kSchedule]["Decay/at"] = Value(0);
  second.trace->end->state[kSchedule]["Decay/at"] = Value(0);
  judgement = judged();
  investigate(trial, policy, {}, judgement);
  EXPECT_EQ(judgement.status(), Status::kInconclusive);
  EXPECT_EQ(judgement.grounds.at(0).kind, Kind::kUnproven);
}

TEST_F(Judge, ASavedRngThatWasNeverRestoredIsLostAlthoughItIsIdle) {
  probe_all();
  for (Record* run : all()) {
    const std::string hash = run == &second ? "fresh" : "used";
    run->trace->start->state[kRng]["shuffle"] = Value("fresh");
    run->trace->end->state[kRng]["shuffle"] = Value(hash);
    set(*run, "k", Value(hash), {kRng, hash});
  }
  EXPECT_EQ(verdict("k"), "FAIL lost");

  set(again, "k", Value("unseeded"), {kRng, "unseeded"});
  EXPECT_EQ(verdict("k"), "PASS inert");
}

TEST_F(Judge, OnAnotherWorldSizeOnlyWhatBelongsToARankMayDiffer) {
  probe_all();
  policy.tolerance.rtol = 1e-4;
  for (Record* run : all()) {
    run->world_size = run == &second ? 1 : 2;
    for (int rank = 0; rank < run->world_size; ++rank)
      set(*run, fmt::format("part-{}", rank), Value(double(*run->world_size) + 0.5));
  }
  saved("position", 15, 13, 25, {kSchedule});
  EXPECT_EQ(verdict("part-0"), "PASS resharded");
  EXPECT_EQ(verdict("position"), "PASS resharded");

  second.trace->steps[1].inputs[kSchedule]["rate/Adam/0"] = Value(0.5);
  EXPECT_EQ(judged().grounds.front().causes.front().component, kSchedule);
  probe(second);
  saved("patience", 3, 1, 7);
  EXPECT_EQ(verdict("patience"), "FAIL lost");
}

}  // namespace
}  // namespace ckptcheck
