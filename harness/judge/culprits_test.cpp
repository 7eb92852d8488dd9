#include "harness/judge/culprits.h"

#include <gmock/gmock.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "harness/judge/laboratory_test.h"

namespace ckptcheck {
namespace {

using enum Component;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The resume differs at the earliest step of a `lost` value that an experiment has not restored.
class CauseSearch : public testing::Test, public ScriptedLaboratory {
 protected:
  Outcome answer(const Experiment& experiment) const override {
    if (made.size() > budget) return std::nullopt;
    ExperimentResult result{.live = live, .notes = notes};
    for (const auto& [path, step] : lost) {
      if (!contains(experiment.paths, path) && (!result.impact.is_shown() || step < result.impact.step))
        result.impact = {Effect::kTraining, step};
    }
    if (!copied.empty() && !contains(experiment.paths, copied)) result.copies = {"mean"};
    return result;
  }

  Found found() {
    made.clear();
    return find_culprits(search, laboratory, policy, {});
  }

  Words first_attempt() {
    found();
    return made.at(1).paths;
  }

  static Suspect tensor(const std::string& path) { return {path, "tensor a", "tensor b"}; }

  Search search{.impact = {Effect::kTraining, 8}};
  std::optional<Suspects> live;
  std::map<std::string, std::int64_t> lost;
  std::string copied;  // the value that the checkpoint keeps as `mean`
  Value notes = Value::Table{};
  Policy policy;
  std::size_t budget = 1000;
};

TEST_F(CauseSearch, AListOfTensorsIsOneCause) {
  live = {tensor("/shadow/0"), tensor("/shadow/1"), tensor("/other/0")};
  lost = {{"/shadow/1", 8}};
  EXPECT_THAT(found().paths, ElementsAre("/shadow/0", "/shadow/1"));
  EXPECT_EQ(found().culprits.size(), 1U);
}

TEST_F(CauseSearch, WhatDiffersOnlyAtALaterCutIsTriedLast) {
  live = Suspects{{.path = "/rate"}, {.path = "/total"}};
  notes["at_later_cuts"] = Value::list_of(Words{"/rate"});
  lost = {{"/rate", 8}};
  EXPECT_THAT(first_attempt(), ElementsAre("/total"));
  EXPECT_THAT(found().paths, ElementsAre("/rate"));
}

TEST_F(CauseSearch, NoCauseIsNamedIfNothingCanBeListedOrRestored) {
  lost = {{"/hidden", 8}};
  EXPECT_THAT(found().remains, HasSubstr("No experiment could repeat"));
  live = Suspects{};
  EXPECT_THAT(found().remains, HasSubstr("No live value"));
  EXPECT_THAT(found().culprits, IsEmpty());
}

TEST_F(CauseSearch, ADifferenceThatDoesNotRecurHasNoCause) {
  live = Suspects{{.path = "/meter"}};
  EXPECT_THAT(found().culprits, IsEmpty());
  search.copies = {"mean"};
  EXPECT_THAT(found().culprits, IsEmpty());
}

TEST_F(CauseSearch, TheCauseOfASavedNumberIsTheValueThatMakesItEqual) {
  live = Suspects{{.path = "/count"}, {.path = "/meter"}};
  search.copies = {"mean"};
  copied = "/meter";
  EXPECT_THAT(found().paths, ElementsAre("/meter"));
}

TEST_F(CauseSearch, ABudgetThatEndsDuringTheBisectionNamesNoCause) {
  live = Suspects{{.path = "/a"}, {.path = "/b"}};
  lost = {{"/b", 8}};
  // A result that is already known costs nothing, so the whole group can still be shown to be exact.
  const auto run = laboratory.run;
  laboratory.run = [&](const Experiment& each) { return each.paths.size() == 1 ? nullptr : run(each); };
  EXPECT_THAT(found().culprits, IsEmpty());
  EXPECT_THAT(found().remains, HasSubstr("budget"));
}

TEST_F(CauseSearch, EachOfTwoCausesHasItsOwnStepUnlessTheBudgetEndsFirst) {
  live = Suspects{{.path = "/early"}, {.path = "/late"}};
  lost = {{"/early", 8}, {"/late", 11}};
  EXPECT_EQ(found().culprits.at(1).impact.step, 11);
  budget = made.size() - 1;
  EXPECT_EQ(found().culprits.at(1).impact.step, search.impact.step);
}

TEST_F(CauseSearch, AKeyThatIsAnArrayIsTriedFirstIfTheTracesPointAtAnRng) {
  live = Suspects{{.path = "/count"},
                  {"/key", "tensor uint32[2] a", "tensor uint32[2] b", kRng},
                  {"<utils>/calls", 1, 2}};
  lost = {{"/key", 8}};
  EXPECT_THAT(first_attempt(), ElementsAre("/count", "/key", "<utils>/calls"));
  search.likely = {kRng};
  EXPECT_THAT(first_attempt(), ElementsAre("/key"));
}

TEST_F(CauseSearch, AValueThatOnlyAResumeSetsIsTriedLastAndCanStillBeTheCause) {
  live = Suspects{{.path = "/skip", .actual = 7, .moves = false}, {.path = "/count"}};
  lost = {{"/skip", 8}};
  EXPECT_THAT(first_attempt(), ElementsAre("/count"));
  EXPECT_THAT(found().paths, ElementsAre("/skip"));
}

TEST_F(CauseSearch, TheControlsBatchesAreNotOfferedToALongerRun) {
  const std::string batches(kBatchesPath);
  live = Suspects{{.path = batches, .component = kData}};
  lost = {{batches, 8}};
  EXPECT_THAT(found().paths, ElementsAre(batches));
  search.resume.total = 240;
  EXPECT_THAT(found().culprits, IsEmpty());
}

TEST_F(CauseSearch, ManySuspectsThatAreNoCauseDoNotCostAnExperimentEach) {
  live = Suspects{};
  for (int i = 0; i < 50; ++i) live->push_back({.path = fmt::format("/v{}", i)});
  search.suspects = paths_of(*live);
  lost = {{"/hidden", 8}};
  EXPECT_THAT(found().culprits, IsEmpty());
  EXPECT_LT(made.size(), 20U);
}

TEST_F(CauseSearch, UnderNoiseWhatWasRestoredIsNoCandidate) {
  policy.measures_noise = true;
  live = Suspects{{.path = "<unit>/weights", .component = kWeights},
                  {.path = "<unit>/optimizer", .component = kOptimizer},
                  {.path = "<unit>/gradients", .component = kGradients},
                  {.path = std::string(kBatchesPath), .component = kData},
                  {.path = "/best"},
                  {.path = "/mean"}};
  search.likely = {kOptimizer};
  notes["carried_over"] = Value::List{"/mean"};
  for (const Suspect& each : *live) {
    lost = {{each.path, 8}};
    const bool was_restored = each.path == "<unit>/weights" || each.path == "/mean";
    EXPECT_EQ(found().paths, was_restored ? Words{} : Words{each.path});
  }
}

}  // namespace
}  // namespace ckptcheck
