#include "harness/judge/census_differences.h"

#include <gmock/gmock.h>

#include <initializer_list>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace ckptcheck {
namespace {

using enum Component;
using testing::ElementsAre;
using testing::IsEmpty;

// One census for each rank.
Record with_ranks(std::initializer_list<Census> ranks) {
  Record run{.stop = 12};
  for (const Census& each : ranks) run.censuses.push_back(std::make_shared<const Census>(each));
  return run;
}

Record with_looks(std::vector<Census::Look> looks) { return with_ranks({Census{.looks = std::move(looks)}}); }

Record seen_at(const std::string& moment, const LiveValues& values) { return with_looks({{moment, values}}); }

Suspects differences(const LiveValues& resumed, const LiveValues& unbroken) {
  return live_differences(seen_at("update 12", resumed), seen_at("update 12", unbroken));
}

TEST(LiveDifferences, ATracedValueIsLeftToTheTraceOnlyIfBothTracesShowIt) {
  EXPECT_THAT(differences({{"/w", "traced tensor a"}}, {{"/w", "traced tensor b"}}), IsEmpty());
  EXPECT_THAT(differences({{"/w", "traced tensor a"}}, {{"/w", "tensor a"}}), IsEmpty());
  const Suspects found = differences({{"/w", "traced tensor a"}}, {{"/w", "tensor b"}});
  ASSERT_THAT(paths_of(found), ElementsAre("/w"));
  EXPECT_EQ(found.front().actual, Value("tensor a"));
}

TEST(LiveDifferences, AVariableIsMissingOnlyFromAFunctionThatTheResumedRunIsIn) {
  const LiveValues unbroken{{"train()/best", 3}};
  EXPECT_THAT(paths_of(differences({{"train()/step", 12}}, unbroken)), ElementsAre("train()/best"));
  EXPECT_THAT(paths_of(differences({{"train()", "frame"}}, unbroken)), ElementsAre("train()/best"));
  EXPECT_THAT(differences({{"main()/step", 12}}, unbroken), IsEmpty());
  EXPECT_THAT(differences({{"train_resumed()/step", 12}}, unbroken), IsEmpty());
}

TEST(LiveDifferences, AVariableThatIsAssignedLateIsClearedOnlyIfItEndsEqual) {
  const auto suspects_with = [](const Value& value, const LiveValues& own_end, const LiveValues& usual_end) {
    return paths_of(live_differences(with_looks({{"update 12", {{"/step", 12}}}, {"end", own_end}}),
                                     with_looks({{"update 12", {{"/x", value}}}, {"end", usual_end}})));
  };
  EXPECT_THAT(suspects_with(1, {{"/x", 2}}, {{"/x", 2}}), IsEmpty());
  EXPECT_THAT(suspects_with(1, {{"/x", 1}}, {{"/x", 2}}), ElementsAre("/x"));
  EXPECT_THAT(suspects_with(1, {{"/x", 2}}, {}), ElementsAre("/x"));
  // The description of an object says nothing of what it holds.
  const Value object = "object Meter user";
  EXPECT_THAT(suspects_with(object, {{"/x", object}}, {{"/x", object}}), ElementsAre("/x"));
}

TEST(LiveDifferences, AMissingVariableStaysASuspectIfARunHasNoCensusOfItsEnd) {
  const Census::Look own{"update 12", {{"/step", 12}}};
  const Census::Look usual{"update 12", {{"/x", 1}}};
  const Census::Look end{"end", {{"/x", 1}}};
  EXPECT_THAT(paths_of(live_differences(with_looks({own}), with_looks({usual, end}))), ElementsAre("/x"));
  EXPECT_THAT(paths_of(live_differences(with_looks({own, end}), with_looks({usual}))), ElementsAre("/x"));
}

TEST(LiveDifferences, EverySaveThatBothRunsMadeIsCompared) {
  const Record resumed =
      with_looks({{"save best", {{"/a", 1}}}, {"save extra", {{"/c", 1}}}, {"save last", {{"/b", 1}}}});
  const Record unbroken = with_looks({{"save best", {{"/a", 2}}}, {"save last", {{"/b", 2}, {"/c", 2}}}});
  EXPECT_THAT(paths_of(live_differences(resumed, unbroken)), ElementsAre("/a", "/b", "/c"));
}

TEST(LiveDifferences, RunsThatStopAtDifferentStepsAreComparedOnlyAfterACommonUpdate) {
  for (const std::string moment : {"update 9", "save last", "end"}) {
    Record shorter = seen_at(moment, {{"/x", 1}});
    const Record unbroken = seen_at(moment, {{"/x", 2}});
    EXPECT_TRUE(can_compare_live_state(shorter, unbroken)) << moment;
    shorter.stop = 9;
    EXPECT_EQ(can_compare_live_state(shorter, unbroken), moment == "update 9") << moment;
    EXPECT_EQ(live_differences(shorter, unbroken).empty(), moment != "update 9") << moment;
  }
}

TEST(LiveDifferences, EveryRankNeedsACensusAndIsCompared) {
  const Census right{.looks = {{"update 12", {{"/x", 1}}}}};
  const Census wrong{.looks = {{"update 12", {{"/x", 0}}}}};
  EXPECT_FALSE(can_compare_live_state(with_ranks({right}), with_ranks({right, right})));
  EXPECT_EQ(live_differences(with_ranks({right, wrong}), with_ranks({right, right})).at(0).rank, 1U);
}

TEST(LiveDifferences, AContainerMovesIfAnythingInItDoes) {
  const auto moves = [](const std::string& moving) {
    const Census usual{.looks = {{"update 12", {{"/queue", "list 3"}}}}, .moving = std::set{moving}};
    return live_differences(seen_at("update 12", {{"/queue", "list 0"}}), with_ranks({usual})).at(0).moves;
  };
  EXPECT_TRUE(moves("/queue/2"));
  EXPECT_FALSE(moves("/queue_length"));
}

TEST(SuspectLabels, OnlyALibrarysSchedulerOrScalerIsRestoredAsAWhole) {
  struct Case {
    const char* object;
    Component component;
    const char* whole;
  };
  for (const auto& [object, component, whole] :
       {Case{"object GradScaler library torch.GradScaler scaler", kScaler, "/it"},
        Case{"object StepLR library torch.StepLR schedule", kSchedule, "/it"},
        Case{"object Warmup user torch.LRScheduler schedule", kSchedule, ""}}) {
    const Suspect suspect =
        differences({{"/it", object}, {"/it/n", 1}}, {{"/it", object}, {"/it/n", 2}}).at(0);
    EXPECT_EQ(suspect.component, component) << object;
    EXPECT_EQ(suspect.whole, whole) << object;
  }
}

TEST(SuspectLabels, AValueThatASchedulerMerelyRefersToIsNoPartOfIt) {
  LiveValues unbroken{{"/history", "list 3"},
                      {"/scheduler", "object StepLR library torch.StepLR schedule"},
                      {"/scheduler/history", "@/history"}};
  LiveValues resumed = unbroken;
  resumed["/history"] = "list 0";
  EXPECT_EQ(differences(resumed, unbroken).at(0).whole, "");
}

TEST(SuspectLabels, APairOfUnsignedWordsIsAKeyOfAnRng) {
  EXPECT_EQ(differences({{"/k", "tensor uint32[2] a"}}, {{"/k", "tensor uint32[2] b"}}).at(0).component,
            kRng);
  EXPECT_EQ(differences({{"/k", "tensor int32[2] a"}}, {{"/k", "tensor int32[2] b"}}).at(0).component,
            kOther);
}

TEST(SuspectLabels, ATensorBelongsToTheOutermostListOrPytreeAroundIt) {
  const auto collection_of = [](const char* path) {
    return Suspect{path, "tensor a", "tensor b"}.collection();
  };
  EXPECT_EQ(collection_of("/shadow/3"), "/shadow");
  EXPECT_EQ(collection_of("main()/ema/shadow/0/1"), "main()/ema/shadow");
  EXPECT_EQ(collection_of("/params/#1f/kernel"), "/params");
  EXPECT_EQ(collection_of("/ema/shadow"), "");
  EXPECT_EQ((Suspect{"/counts/3", 1, 2}.collection()), "");
}

TEST(SuspectLabels, TheSamePlaceInEachItemOfAListIsOneCollection) {
  EXPECT_EQ((Suspect{"/replay/12", "list[5] a", "list[5] b"}.collection()), "/replay");
  EXPECT_EQ((Suspect{"/envs/3/time", 1, 2}.collection()), "/envs/*/time");
  EXPECT_EQ((Suspect{"/replay/12/0", 1, 2}.collection()), "/replay");
  EXPECT_EQ((Suspect{"/envs/3", "object Env user", "@/env"}.collection()), "");
}

TEST(LiveDifferences, ASecondNameIsComparedWhereTheResumeHasAnotherObject) {
  const LiveValues unbroken{{"/a", "dict[1] k"}, {"/a.b", 0}, {"/a/n", 12}, {"/b", "@/a"}};
  const auto suspects_with = [&](std::int64_t first, std::int64_t second) {
    return paths_of(differences(
        {{"/a", "dict[1] k"}, {"/a.b", 0}, {"/a/n", first}, {"/b", "dict[1] k"}, {"/b/n", second}},
        unbroken));
  };
  EXPECT_THAT(suspects_with(12, 12), IsEmpty());
  EXPECT_THAT(suspects_with(12, 0), ElementsAre("/b/n"));
  EXPECT_THAT(suspects_with(5, 5), ElementsAre("/a/n"));
  EXPECT_THAT(
      paths_of(differences({{"/a", "tensor x"}, {"/b", Value()}}, {{"/a", "tensor x"}, {"/b", "@/a"}})),
      ElementsAre("/b"));
  EXPECT_THAT(differences({{"/a", "@/b"}, {"/b", "tensor x"}}, {{"/a", "tensor x"}, {"/b", "@/a"}}),
              IsEmpty());
}

TEST(DifferencesAtTheCut, WhatOnlyTheResumeSetsCountsOnlyOnAnObjectOfTheUsers) {
  const LiveValues donor{{"/mine", "object Loop user"}, {"/theirs", "object Trainer library"}};
  LiveValues resumed = donor;
  resumed.insert({{"/mine/skip", 7}, {"/theirs/restarting", true}});
  EXPECT_THAT(paths_of(differences_at_cut(seen_at("cut", resumed), seen_at("cut", donor), Record{})),
              ElementsAre("/mine/skip"));
}

TEST(DifferencesAtTheCut, AVariableOfTheLastStepIsNotLostButAModulesIs) {
  const Record resumed = seen_at("cut", {{"/step", 7}, {"<utils>/name", 1}});
  const Record donor = seen_at("cut", {{"/step", 7}, {"/loss", 0.5}, {"<utils>/calls", 7}});
  EXPECT_THAT(paths_of(differences_at_cut(resumed, donor, donor)), ElementsAre("<utils>/calls"));
}

TEST(DifferencesAtTheCut, AVariableThatTheLoopMakesIsATemporaryOnlyIfTheControlAssignsItAnew) {
  const Record resumed = seen_at("cut", {{"/step", 7}});
  Census census{.looks = {{"cut", {{"/step", 7}, {"/loss", 0.5}, {"/average", 0.6}, {"/first", 0.9}}}}};
  census.notes =
      Value::Table{{"assigned_after_cut", Value::List{"/loss"}}, {"read_after_cut", Value::List{"/average"}}};
  const Record donor{.censuses = {std::make_shared<Census>(census)}};
  EXPECT_THAT(paths_of(differences_at_cut(resumed, donor, donor)), ElementsAre("/average"));
  EXPECT_THAT(carried_over({{"/loss"}, {"/average"}, {"/first"}, {"/later"}}, resumed, donor, donor, donor),
              ElementsAre("/loss", "/later"));
}

TEST(DifferencesAtTheCut, ARunThatWasNotSeenAtTheCutShowsNeitherALossNorThatAValueWasCarriedOver) {
  const Record at_cut = seen_at("cut", {{"/x", 1}});
  const Record at_end = seen_at("end", {{"/x", 2}});
  EXPECT_THAT(differences_at_cut(at_end, at_cut, at_cut), IsEmpty());
  EXPECT_THAT(differences_at_cut(at_cut, at_end, at_end), IsEmpty());
  EXPECT_THAT(carried_over({{"/x"}}, at_end, at_end, at_end), IsEmpty());
}

TEST(DifferencesAtTheCut, AValueIsCarriedOverOnlyFromAMomentAtWhichItsParentMayHaveSaved) {
  const Record resumed = seen_at("cut", {{"/best", 0.5}});
  for (const std::string moment : {"end", "pause", "save last", "first", "update 3"}) {
    const bool may_be_saved = moment != "first" && moment != "update 3";
    EXPECT_EQ(carried_over({{"/best"}}, resumed, seen_at(moment, {{"/best", 0.5}}), resumed).size(),
              may_be_saved ? 1U : 0U)
        << moment;
  }
  EXPECT_THAT(carried_over({{"/best"}}, resumed, seen_at("end", {}), resumed), IsEmpty());
}

TEST(DifferencesAtTheCut, AValueUnderTwoNamesExistsIfEitherDoes) {
  const Record control = seen_at("update 12", {{"step()/best", "@/best"}});
  const Record parent = seen_at("end", {{"/best", "tensor a"}});
  EXPECT_THAT(carried_over({{"/best"}}, seen_at("cut", {{"/best", "tensor 0"}}), parent, control), IsEmpty());
  EXPECT_THAT(carried_over({{"/best"}}, seen_at("cut", {}), parent, control), ElementsAre("/best"));
  // A module's variable is no local that the loop has yet to make.
  EXPECT_THAT(carried_over({{"<utils>/best"}}, seen_at("cut", {}), parent, control), IsEmpty());
}

TEST(LaunchWords, AWordOfTheCommandLineIsExcusedUnlessTheControlHasStateThere) {
  const auto is_excused = [](const Value& unbroken, bool moves) {
    return excuse_for({.path = "/from", .actual = "launch a", .expected = unbroken, .moves = moves}, {}, {})
        .has_value();
  };
  EXPECT_TRUE(is_excused({}, true));
  EXPECT_TRUE(is_excused("launch b", true));
  EXPECT_TRUE(is_excused("string b", false));
  EXPECT_FALSE(is_excused("string b", true));
  EXPECT_FALSE(is_excused(3, false));
}

}  // namespace
}  // namespace ckptcheck
