#include "harness/judge/upgrade/variables.h"

#include <gmock/gmock.h>

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "harness/judge/upgrade/pinned_test.h"

namespace ckptcheck::upgrade_test {
namespace {

using enum Observer;
using testing::ElementsAre;
using testing::IsEmpty;
using Paths = std::set<std::string>;

void list(Record& run, const LiveValues& values, const std::optional<Paths>& moving = {}) {
  run.censuses = {std::make_shared<const Census>(Census{.looks = {{"first", values}}, .moving = moving})};
}

Pinned holding(const RestoredVariable& variable, const LiveValues& today,
               const std::optional<Paths>& moving = {}) {
  Pinned pin;
  pin.upgrade.baseline.variables = {variable};
  list(pin.today, today, moving);
  return pin;
}

// A measurement and a count, both of which the checkpoint evidently holds.
Pinned with_best(const LiveValues& today) {
  return holding({"main()/best", "0.123456", "99", "best"}, today);
}
Pinned with_count(const LiveValues& today, const std::optional<Paths>& moving = {}) {
  return holding({"main()/bad", "5", "0", "bad"}, today, moving);
}

TEST(UpgradeVariables, AVariableThatStartsAgainFailsIfTheCheckpointHoldsItAndIsOtherwiseUnproven) {
  EXPECT_EQ(with_best({{"main()/best", 0.123456}}).verdict(), "PASS");
  EXPECT_EQ(with_best({{"main()/best", 99}}).verdict(), "FAIL lost other/best");
  EXPECT_EQ(with_count({{"main()/bad", 0}}).verdict(), "FAIL lost other/bad");
  EXPECT_EQ(holding({"main()/bad", "5", "0"}, {{"main()/bad", 0}}).verdict("bad"),
            "INCONCLUSIVE lost other/bad (live only); unproven");
  EXPECT_EQ(holding({"main()/seen", "\"list 1\"", "\"list 0\""}, {{"main()/seen", "list 0"}}).verdict(),
            "INCONCLUSIVE lost other/seen (live only)");
  EXPECT_EQ(with_best({{"main()/best", 99}}).ignoring("best").verdict("best"), "PASS; declared");
}

TEST(UpgradeVariables, ASavedMeasurementMustBeInSomeVariable) {
  EXPECT_EQ(with_best({{"main()/stopper/lowest", 0.123456}}).verdict(), "PASS");
  EXPECT_EQ(with_best({{"/best", 0.123456}}).verdict(), "PASS");
  EXPECT_EQ(with_best({{"main()/stopper/lowest", 99}}).verdict(), "INCONCLUSIVE lost other/best (live only)");
  EXPECT_EQ(with_best({{"main()/best", 0.5}}).verdict(), "FAIL lost other/best");
}

TEST(UpgradeVariables, TheLoadedCheckpointInMemoryRestoresNothing) {
  for (const char* path : {"main()/saved/best", "main()/saved/#1f"})
    EXPECT_EQ(with_best({{path, 0.123456}}).verdict(), "INCONCLUSIVE lost other/best (live only)") << path;
}

TEST(UpgradeVariables, ACountMayBeRenamedOrCountFromElsewhere) {
  const std::string lost = "INCONCLUSIVE lost other/bad (live only)";
  EXPECT_EQ(with_count({{"main()/bad", 6}}).verdict(), "PASS");
  EXPECT_EQ(with_count({{"main()/bad", 2}}).verdict(), lost);
  EXPECT_EQ(with_count({{"main()/bad", "list 1"}}).verdict(), lost);
  EXPECT_EQ(with_count({{"main()/waited", 5}}).verdict(), "PASS");
  EXPECT_EQ(with_count({{"main()/waited", 6}}).verdict(), "PASS");
  EXPECT_EQ(with_count({{"main()/waited", 0}}).verdict(), lost);
}

TEST(UpgradeVariables, AConstantDeepInAnObjectDoesNotStandForACount) {
  const LiveValues today{{"main()/model/width", 5}};
  EXPECT_EQ(with_count(today).verdict(), "INCONCLUSIVE lost other/bad (live only)");
  EXPECT_EQ(with_count(today, Paths{}).verdict(), "INCONCLUSIVE lost other/bad (live only)");
  EXPECT_EQ(with_count({{"main()/stopper/waited", 5}}, Paths{"main()/stopper/waited"}).verdict(), "PASS");
}

TEST(UpgradeVariables, OnlyASavedNumberIsLookedForWhenItsVariableIsGone) {
  EXPECT_EQ(holding({"main()/bad", "5", "0"}, {}).verdict(), "PASS");
  EXPECT_EQ(holding({"main()/warm", "true", "false", "warm"}, {}).verdict(), "PASS");
}

TEST(UpgradeVariables, AVariableIsFoundUnderASecondNameOfItsObject) {
  const LiveValues linked{{"main()/stopper", "@main()/trainer/stopper"}, {"main()/trainer/stopper/bad", 0}};
  EXPECT_EQ(holding({"main()/stopper/bad", "5", "0", "bad"}, linked).verdict(),
            "FAIL lost other/stopper.bad");
}

TEST(UpgradeVariables, APinThatHashedASampleOfATableStillShowsItsLoss) {
  const LiveValues fresh{{"main()/seen", "list[900] 00 aa"}};
  for (const char* pinned : {"\"list[900] 00 sampled\"", "\"list[900] 00\""}) {
    const RestoredVariable seen{"main()/seen", "\"list[900] 11 sampled\"", pinned};
    EXPECT_EQ(holding(seen, fresh).verdict(), "INCONCLUSIVE lost other/seen (live only)") << pinned;
    EXPECT_EQ(holding(seen, {{"main()/seen", "list[900] 11 bb"}}).verdict(), "PASS") << pinned;
  }
}

TEST(UpgradeVariables, APassSaysSoIfTodaysVariablesWereNotListed) {
  Pinned pin = with_best({});
  pin.today.censuses.clear();
  EXPECT_EQ(pin.reach(), "PASS without live state");
}

TEST(UpgradeVariables, ALostVariableTakesThePlaceOfItsSymptomsButNotOfAnotherCause) {
  const Pinned lost = with_best({{"main()/best", 99}});
  EXPECT_EQ(Pinned(lost).loss_off(7).verdict(), "FAIL lost other/best");
  EXPECT_EQ(Pinned(lost).saves("best", Value(0.5), Value(0.123456)).verdict(), "FAIL lost other/best");
  EXPECT_EQ(Pinned(lost).starts("rng/torch", 0).verdict(), "FAIL lost rng/torch");
  EXPECT_EQ(with_best({}).loss_off(7).verdict(), "FAIL other loss at 7");
}

// The runs of the pinned code.
class UpgradePinnedVariables : public testing::Test {
 protected:
  // "PATH=VALUE in KEY" for each.
  Words pinned(const Tree& saved = {}) const {
    Words all;
    for (const RestoredVariable& each : restored_variables({&whole, &continued, &repeat}, saved))
      all.push_back(each.path + "=" + each.value + (each.key.empty() ? "" : " in " + each.key));
    return all;
  }

  Record whole, continued, repeat;
};

TEST_F(UpgradePinnedVariables, AreThoseThatEveryResumeSetsToTheSameNewValue) {
  const LiveValues resumed{{"/bad", 5}, {"/width", 8}, {"/loaded", 1}, {"/began", 7}, {"/net", "object B"}};
  list(continued, resumed);
  EXPECT_THAT(pinned(), IsEmpty());
  list(whole, {{"/bad", 0}, {"/width", 8}, {"/began", 1}, {"/net", "object A"}});
  EXPECT_THAT(pinned(), ElementsAre("/bad=5", "/began=7"));
  list(repeat, {{"/bad", 5}, {"/began", 9}});
  EXPECT_THAT(pinned(), ElementsAre("/bad=5"));
}

TEST_F(UpgradePinnedVariables, MustMoveInTrainingOrBeAMeasurementThatTheCheckpointHolds) {
  list(whole, {{"/bad", 0}, {"/best", 99}, {"/half", 0}, {"/start", 0}}, Paths{"/bad"});
  list(continued, {{"/bad", 5}, {"/best", 0.123456}, {"/half", 0.5}, {"/start", 4}});
  EXPECT_THAT(pinned({{"epoch", Value(5)}}), ElementsAre("/bad=5"));
  EXPECT_THAT(pinned({{"stopper/bad", Value(5)},
                      {"lowest", Value(0.123456)},
                      {"half", Value(0.5)},
                      {"start", Value(4)}}),
              ElementsAre("/bad=5 in stopper/bad", "/best=0.123456 in lowest"));
}

TEST(UpgradeVariables, ASettingThatEqualsASmallCountDoesNotStandInForIt) {
  for (const int later : {5, 7}) {
    Pinned pin = with_count({});
    pin.today.censuses = {std::make_shared<const Census>(
        Census{.looks = {{"update 8", {{"main()/size", later}}}, {"first", {{"main()/size", 5}}}}})};
    EXPECT_EQ(pin.verdict(), later == 5 ? "INCONCLUSIVE lost other/bad (live only)" : "PASS");
  }
}

}  // namespace
}  // namespace ckptcheck::upgrade_test
