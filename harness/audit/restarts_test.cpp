#include "harness/audit/restarts.h"

#include <gmock/gmock.h>

namespace ckptcheck::audit {
namespace {

using enum Component;

// Checkpoints at steps 4, 8, 12, ..., each with other weights.
History saves(std::size_t count) {
  History history;
  for (std::int64_t step = 4; history.snapshots.size() < count; step += 4)
    history.snapshots.push_back(
        {.name = std::to_string(step), .step = step, .weights = std::to_string(step)});
  return history;
}

template <typename T, typename Set>
History with(History history, const std::vector<T>& values, const Set& set) {
  if (history.snapshots.empty()) history = saves(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) set(history.snapshots[i], values[i]);
  return history;
}

History counts(Component component, const std::vector<int>& values, History history = {},
               Pace pace = Pace::kUnknown) {
  return with(std::move(history), values, [&](Snapshot& snapshot, int count) {
    snapshot.counters[std::string(name_of(component))] = {component, count,
                                                          static_cast<double>(*snapshot.step), pace};
  });
}

History rng(const Words& states) {
  return with({}, states,
              [](Snapshot& snapshot, const std::string& state) { snapshot.generators["cpu"] = state; });
}

History epochs(const std::vector<double>& values, History history) {
  return with(std::move(history), values, [](Snapshot& snapshot, double epoch) { snapshot.epoch = epoch; });
}

History positions(const char* key, const std::vector<int>& values) {
  return with({}, values, [&](Snapshot& snapshot, int value) { snapshot.positions[key] = value; });
}

History rates(const std::vector<double>& values, History history = {}) {
  return with(std::move(history), values,
              [](Snapshot& snapshot, double rate) { snapshot.learning_rate = rate; });
}

History best(Better better, const std::vector<double>& values) {
  return with({}, values,
              [&](Snapshot& snapshot, double value) { snapshot.best_scores["best"] = {value, better}; });
}

// Each attempt logs the steps from its first to its last. Its loss is 10 / (step + lead).
struct Attempt {
  int first, last;
  double lead = 0;
};

History logged(std::size_t count, const std::vector<Attempt>& attempts) {
  History history = saves(count);
  Log& log = history.logs.emplace_back(Log{"log"});
  for (const Attempt& attempt : attempts) {
    for (int step = attempt.first; step <= attempt.last; ++step)
      log.rows.push_back({step, 10 / (step + attempt.lead)});
  }
  return history;
}

// "FAIL optimizer Between 8 and 12".
std::string verdict(const History& history) {
  Words lines;
  for (const Finding& finding : judge_restarts(history).findings)
    lines.push_back(fmt::format("{} {} {}", name_of(finding.status), name_of(*finding.component),
                                finding.message.substr(0, finding.message.find(','))));
  return join(lines, "; ");
}

TEST(Counters, ACountThatBeginsAgainFails) {
  EXPECT_EQ(verdict(counts(kOptimizer, {4, 8, 4, 8})), "FAIL optimizer Between 8 and 12");
  EXPECT_EQ(verdict(counts(kOptimizer, {4, 4})), "FAIL optimizer Between 4 and 8");
  EXPECT_EQ(verdict(counts(kOptimizer, {2, 4, 2, 4})), "FAIL optimizer Between 8 and 12");
  EXPECT_EQ(verdict(counts(kSchedule, {4, 4, 8})), "FAIL schedule Between 4 and 8");
  EXPECT_EQ(verdict(counts(kEma, {4, 8, 2})), "FAIL ema Between 8 and 12");
  EXPECT_EQ(verdict(counts(kEma, {4, 4, 8, 12})), "FAIL ema Between 4 and 8");
}

TEST(Counters, AccumulationAndSkippedStepsAreNoFault) {
  EXPECT_EQ(verdict(counts(kOptimizer, {1, 2, 4, 5, 6})), "");
  EXPECT_EQ(verdict(counts(kOptimizer, {4, 6, 10, 13})), "");
  EXPECT_EQ(verdict(counts(kOptimizer, {1, 5, 9})), "");
  EXPECT_EQ(verdict(counts(kOptimizer, {4, 8, 10, 12})), "");
  EXPECT_EQ(verdict(counts(kOptimizer, {20, 40, 60})), "");
}

TEST(Counters, TheScalerTellsHowManyStepsWereSkipped) {
  const auto scaled = [](double last) {
    return with(counts(kOptimizer, {4, 8, 9}, {}, Pace::kExact), std::vector{64.0, 64.0, last},
                [](Snapshot& snapshot, double scale) { snapshot.scaler = {scale}; });
  };
  EXPECT_EQ(verdict(scaled(8)), "");
  EXPECT_EQ(verdict(scaled(64)), "FAIL optimizer Between 8 and 12");
}

TEST(Counters, ASchedulerMayCountEpochsOrEndWithTheWarmUp) {
  EXPECT_EQ(verdict(counts(kSchedule, {0, 1, 1, 2, 3, 3})), "");
  EXPECT_EQ(verdict(counts(kSchedule, {4, 4, 4})), "");
}

TEST(Counters, AnOptimizerThatRestsOrIsMadeAnewOnPurposeNeverFails) {
  History resting = counts(kOptimizer, {4, 4, 8});
  resting.snapshots[1].counters["optimizer"].moments = 4;
  EXPECT_EQ(verdict(resting), "");
  History unfrozen = counts(kOptimizer, {4, 8, 4});
  unfrozen.snapshots[2].counters["optimizer"].parameters = 6;
  EXPECT_EQ(verdict(unfrozen), "INCONCLUSIVE optimizer Between 8 and 12");
  EXPECT_EQ(verdict(counts(kOptimizer, {4, 8, 4, 8, 4, 8})), "INCONCLUSIVE optimizer Between 8 and 12");
}

TEST(Counters, ALagOutlivesTheCheckpointsFromBeforeItsRestart) {
  History history = counts(kSchedule, {4, 8, 12, 16}, counts(kOptimizer, {4, 8, 4, 8}));
  history.snapshots.erase(history.snapshots.begin(), history.snapshots.begin() + 2);
  EXPECT_EQ(verdict(history), "FAIL optimizer Before 12");
  for (Snapshot& snapshot : history.snapshots) snapshot.counters.erase("schedule");
  EXPECT_EQ(verdict(history), "INCONCLUSIVE optimizer Before 12");
}

TEST(Counters, OneCheckpointAloneCanMakeASuspect) {
  const auto alone = [](int updates, int scheduled) {
    History history = counts(kSchedule, {scheduled}, counts(kOptimizer, {updates}));
    history.snapshots[0].step = 1000;
    return verdict(history);
  };
  EXPECT_EQ(alone(600, 1000), "INCONCLUSIVE optimizer Before 4");
  EXPECT_EQ(alone(1000, 600), "INCONCLUSIVE schedule Before 4");
  EXPECT_EQ(alone(250, 250), "");
  EXPECT_EQ(alone(990, 7), "");
}

TEST(Counters, ARarelyUsedParameterHidesNoLoss) {
  const auto with_rare = [](const std::vector<int>& values, std::size_t behind) {
    return verdict(with(counts(kOptimizer, values), values, [&](Snapshot& snapshot, int count) {
      Counter& counter = snapshot.counters["optimizer"];
      counter.parameters = 5;
      counter.behind = behind;
      counter.total = count * static_cast<double>(5 - behind);
    }));
  };
  EXPECT_EQ(with_rare({4, 4, 8}, 1), "FAIL optimizer Between 4 and 8");
  EXPECT_EQ(with_rare({4, 8, 12}, 1), "");
  EXPECT_EQ(with_rare({3, 5, 8}, 4), "");
}

TEST(Counters, ALagIsFoundInARunThatSavesOnlyItsEpoch) {
  const auto from_epoch_20 = [](Component component, const std::vector<int>& values) {
    History history = epochs({20, 21, 22}, counts(component, values));
    for (Snapshot& snapshot : history.snapshots) snapshot.step.reset();
    return verdict(history);
  };
  EXPECT_EQ(from_epoch_20(kOptimizer, {15, 20, 25}), "INCONCLUSIVE optimizer Before 4");
  EXPECT_EQ(from_epoch_20(kSchedule, {3, 4, 5}), "INCONCLUSIVE schedule Before 4");
  for (const int first : {95, 100, 105, 62})
    EXPECT_EQ(from_epoch_20(kOptimizer, {first, first + 5, first + 10}), "") << first;
  EXPECT_EQ(from_epoch_20(kSchedule, {15, 16, 17}), "");
}

TEST(Counters, ASchedulerThatEachJobLosesIsNotTakenForAWarmUp) {
  History history = rates({1, 1, 1}, counts(kSchedule, {4, 4, 4}));
  for (int step = 1; step <= 12; ++step) history.learning_rates.push_back({step, std::min(1.0, step / 4.0)});
  EXPECT_EQ(verdict(history), "");
  History replayed = history;
  for (LoggedLoss& row : replayed.learning_rates) row.loss = static_cast<double>((row.step - 1) % 4 + 1) / 4;
  EXPECT_EQ(verdict(replayed), "INCONCLUSIVE schedule Between 4 and 8");
  history.snapshots[0].initial_learning_rate = 2;
  EXPECT_EQ(verdict(history), "INCONCLUSIVE schedule Between 4 and 8");
}

TEST(Counters, MoreUpdatesThanStepsBlameTheStepCounter) {
  EXPECT_EQ(verdict(counts(kOptimizer, {4, 8, 13, 17})), "FAIL step Between 8 and 12");
  EXPECT_EQ(verdict(counts(kOptimizer, {12, 8})), "FAIL step Between 4 and 8");
}

TEST(Rng, AStateThatComesBackFails) {
  EXPECT_EQ(verdict(rng({"a", "b", "a", "b", "c"})), "FAIL rng Between 8 and 12");
  EXPECT_EQ(verdict(rng({"a", "a", "b", "c"})), "FAIL rng Between 4 and 8");
  EXPECT_EQ(verdict(epochs({0, 0, 0}, rng({"a", "b", "a"}))), "FAIL rng Between 8 and 12");
  EXPECT_EQ(verdict(epochs({1, 2, 3, 4}, rng({"a", "b", "a", "b"}))), "FAIL rng Between 8 and 12");
}

TEST(Rng, OneThatIsUnusedSeldomUsedOrSeededInEachEpochIsNoFault) {
  EXPECT_EQ(verdict(rng({"a", "a", "a"})), "");
  EXPECT_EQ(verdict(rng({"a", "a", "b", "b", "c"})), "");
  EXPECT_EQ(verdict(epochs({0.5, 1, 1.5}, rng({"a", "a", "b"}))), "");
  EXPECT_EQ(verdict(rng({"a", "b", "a", "b", "a"})), "");
  const auto set_draws = [](Snapshot& snapshot, std::uint64_t count) { snapshot.draws["cpu"] = {0, count}; };
  EXPECT_EQ(verdict(with(rng({"a", "a", "b", "c"}), std::vector<std::uint64_t>{2, 2, 4, 6}, set_draws)), "");
}

TEST(Rng, OneCycleIsASuspectUntilSomethingShowsARestart) {
  History history = rng({"a", "b", "a", "b"});
  EXPECT_EQ(verdict(history), "INCONCLUSIVE rng Between 8 and 12");
  EXPECT_EQ(verdict(with(history, std::vector{1.0, 2.0, 30.0, 31.0},
                         [](Snapshot& snapshot, double time) { snapshot.modified = time; })),
            "FAIL rng Between 8 and 12");
  EXPECT_EQ(verdict(counts(kOptimizer, {4, 8, 4, 8}, history)),
            "FAIL optimizer Between 8 and 12; FAIL rng Between 8 and 12");
}

TEST(Rng, SeveralSetbacksAreASuspectUnlessTheyAreEven) {
  const auto drawn = [](const std::vector<std::uint64_t>& draws) {
    return verdict(with({}, draws, [](Snapshot& snapshot, std::uint64_t count) {
      snapshot.generators["cpu"] = snapshot.name;
      snapshot.draws["cpu"] = {0, count};
    }));
  };
  EXPECT_EQ(drawn({10, 20, 11, 21, 31, 41, 51, 9, 19}), "INCONCLUSIVE rng Between 8 and 12");
  EXPECT_EQ(drawn({10, 20, 30, 5, 15, 25, 35, 9, 19}), "");
}

TEST(Data, ATotalDoesNotExplainAPositionThatBeginsAgainAtASave) {
  const auto beside = [](const char* key, const std::vector<int>& values) {
    return verdict(with(epochs({0, 0, 0}, positions("cursor", {16, 32, 16})), values,
                        [&](Snapshot& snapshot, int value) { snapshot.positions[key] = value; }));
  };
  EXPECT_EQ(beside("tokens_seen", {100, 200, 300}), "FAIL data Between 8 and 12");
  History wrapped = epochs({0, 0, 0}, positions("offset", {16, 32, 7}));
  for (Snapshot& snapshot : wrapped.snapshots) snapshot.positions["tokens_seen"] = 4 * snapshot.step.value();
  EXPECT_EQ(verdict(wrapped), "");
  EXPECT_EQ(beside("shard_idx", {1, 1, 2}), "");
  EXPECT_EQ(beside("shards_seen", {1, 1, 2}), "");
  EXPECT_EQ(verdict(epochs({0, 0, 0}, positions("shard_idx", {1, 1, 2}))), "");
  EXPECT_EQ(verdict(epochs({0, 0, 0}, positions("shard_idx", {1, 2, 1}))), "FAIL data Between 8 and 12");
}

TEST(Data, APositionMayGoBackOnlyAtTheEndOfAnEpoch) {
  EXPECT_EQ(verdict(epochs({0, 0, 0}, positions("cursor", {16, 32, 16}))), "FAIL data Between 8 and 12");
  EXPECT_EQ(verdict(positions("cursor", {16, 32, 16, 32, 48})), "FAIL data Between 8 and 12");
  EXPECT_EQ(verdict(positions("samples_seen", {16, 32, 16})), "FAIL data Between 8 and 12");
  EXPECT_EQ(verdict(epochs({1, 2, 1}, saves(3))), "FAIL data Between 8 and 12");
  EXPECT_EQ(verdict(epochs({0, 0, 1}, positions("cursor", {16, 32, 16}))), "");
  EXPECT_EQ(verdict(positions("cursor", {16, 32, 8, 24})), "");
  EXPECT_EQ(verdict(positions("cursor", {16, 32, 16})), "INCONCLUSIVE data Between 8 and 12");
}

TEST(Weights, TheyMustMoveUnlessTheLearningRateIsZero) {
  History history = counts(kOptimizer, {4, 8, 12});
  history.snapshots[2].weights = "8";
  EXPECT_EQ(verdict(rates({0.1, 0.1, 0.1}, history)), "FAIL weights Between 8 and 12");
  EXPECT_EQ(verdict(rates({0.1, 0, 0}, history)), "");
  EXPECT_EQ(verdict(history), "INCONCLUSIVE weights Between 8 and 12");
}

TEST(BestScore, ItMayOnlyImprove) {
  EXPECT_EQ(verdict(best(Better::kLower, {2, 1, 3})), "FAIL other Between 8 and 12");
  EXPECT_EQ(verdict(best(Better::kUnknown, {1, 2, 3, 2})), "FAIL other Between 12 and 16");
  EXPECT_EQ(verdict(best(Better::kUnknown, {1, 2, 1})), "INCONCLUSIVE other Between 8 and 12");
  EXPECT_EQ(verdict(best(Better::kHigher, {1, 2, 2})), "");
  EXPECT_EQ(verdict(best(Better::kUnknown, {1, 2})), "");
}

TEST(BestScore, OneThatOnlyGetsWorseIsASuspectUnlessItIsNegated) {
  EXPECT_EQ(verdict(best(Better::kLower, {5, 6, 7})), "INCONCLUSIVE other Between 4 and 8");
  EXPECT_EQ(verdict(best(Better::kHigher, {-5, -6, -7})), "INCONCLUSIVE other Between 4 and 8");
  EXPECT_EQ(verdict(best(Better::kLower, {-7, -6, -5})), "");
}

TEST(BestScore, OneThatGoesWithAnotherIsOnlyASuspect) {
  const auto beside = [](const std::vector<double>& losses) {
    return verdict(with(best(Better::kHigher, {5, 6, 4}), losses, [](Snapshot& snapshot, double loss) {
      snapshot.best_scores["best_loss"] = {loss, Better::kLower};
    }));
  };
  EXPECT_EQ(beside({3, 2, 1}), "INCONCLUSIVE other Between 8 and 12");
  EXPECT_EQ(beside({3, 2, 2}), "FAIL other Between 8 and 12");
}

TEST(BestScore, WhatAnEarlierAttemptLeftIsOnlyASuspect) {
  const History history = with(best(Better::kLower, {2, 1, 3}), std::vector{8.0, 9.0, 3.0},
                               [](Snapshot& snapshot, double time) { snapshot.modified = time; });
  EXPECT_EQ(verdict(history), "INCONCLUSIVE other Between 8 and 12");
}

TEST(LearningRate, OnlyAReplayThatIsNoCycleFails) {
  EXPECT_EQ(verdict(rates({8, 7, 8, 7, 5})), "FAIL schedule Between 8 and 12");
  EXPECT_EQ(verdict(rates({8, 7, 8, 7})), "INCONCLUSIVE schedule Between 8 and 12");
  EXPECT_EQ(verdict(rates({8, 7, 8, 7, 8})), "");
  EXPECT_EQ(verdict(rates({8, 7, 8, 7}, counts(kSchedule, {4, 8, 12, 16}))), "");
  EXPECT_EQ(verdict(rates({4, 8, 8, 1})), "");
}

TEST(LearningRate, ASecondRestartDoesNotHideTheFirst) {
  EXPECT_EQ(verdict(rates({8, 7, 8, 7, 6, 5, 8, 7})), "FAIL schedule Between 8 and 12");
  EXPECT_EQ(verdict(rates({8, 7, 6, 8, 7, 8, 7})), "INCONCLUSIVE schedule Between 12 and 16");
  EXPECT_EQ(verdict(rates({8, 7, 8, 7, 8, 7, 1, 1})), "");
  EXPECT_EQ(verdict(rates({8, 4, 8, 6, 4, 2, 8, 7})), "");
}

TEST(LearningRate, CyclesThatRunOutMayEndInACooldown) {
  EXPECT_EQ(verdict(rates({80, 40, 4, 80, 40, 4, 1})), "INCONCLUSIVE schedule Between 12 and 16");
}

TEST(Logs, ALostMomentumShowsInTheSecondStepThatIsRedone) {
  EXPECT_EQ(verdict(logged(4, {{1, 11}, {9, 9}, {10, 16, 1}})), "INCONCLUSIVE step Between 8 and 12");
}

TEST(Logs, ALostStepCounterOutlivesTheCheckpointThatWasResumed) {
  const auto rotated = [](double lead) {
    History history = logged(4, {{1, 6}, {1, 16, lead}});
    history.snapshots.erase(history.snapshots.begin(), history.snapshots.begin() + 2);
    return verdict(history);
  };
  EXPECT_EQ(rotated(4), "INCONCLUSIVE step Before 12");
  EXPECT_EQ(rotated(0), "");
}

TEST(Logs, EpochsThatRanTwiceAreNotTakenForEvaluations) {
  const auto doubled = [](int first, int second) {
    History history = epochs({12}, logged(1, {{1, first}, {first, second, 1}, {second, 12, 2}}));
    history.snapshots[0].step.reset();
    return verdict(history);
  };
  EXPECT_EQ(doubled(4, 9), "INCONCLUSIVE step Before 4");
  EXPECT_EQ(doubled(5, 10), "");
}

TEST(Logs, ACorrectResumeRedoesItsStepsWithTheSameLosses) {
  const History history = logged(3, {{1, 10}, {9, 12}});
  EXPECT_EQ(verdict(history), "");
  EXPECT_EQ(judge_restarts(history).notes.size(), 1);
  EXPECT_EQ(verdict(logged(3, {{1, 10}, {9, 12, 1}})), "INCONCLUSIVE step Between 8 and 12");
}

TEST(Logs, GoingBackPastACheckpointIsFoundOut) {
  EXPECT_EQ(verdict(logged(3, {{1, 8}, {7, 12, 2}})), "FAIL step Between 8 and 12");
  EXPECT_EQ(verdict(logged(3, {{1, 8}, {1, 12, 8}})), "FAIL step Between 8 and 12");
  EXPECT_EQ(verdict(logged(3, {{1, 8}, {1, 12}})), "INCONCLUSIVE step Between 8 and 12");
  EXPECT_EQ(verdict(logged(3, {{1, 10}, {5, 12}})), "INCONCLUSIVE step Between 8 and 12");
}

TEST(Logs, OneThatCountsWithinEachEpochIsNotUsed) {
  const History history = logged(3, {{1, 6}, {1, 6, 6}});
  EXPECT_EQ(verdict(history), "");
  EXPECT_THAT(judge_restarts(history).not_checked, testing::Contains(testing::StartsWith("repeated steps")));
}

}  // namespace
}  // namespace ckptcheck::audit
