#include "harness/judge/live_state.h"

#include <memory>
#include <optional>

#include "harness/judge/idle_generators.h"
#include "harness/judge/traced_records_test.h"

namespace ckptcheck {
namespace {

using enum Component;
using ProbedDifferences = TracedRecords;

TEST_F(ProbedDifferences, ALossMayDifferOnlyIfGradientsWereSeenToAgree) {
  at(second, 8).loss = 9;
  EXPECT_EQ(verdict(), "PASS");
  at(whole, 8).gradients.reset();
  EXPECT_EQ(verdict(), "FAIL gradients/loss");
  in_every_step([](Step& step) { step.gradients = Tree{}; });
  EXPECT_EQ(verdict(), "FAIL gradients/loss");
}

TEST_F(ProbedDifferences, WithoutGradientsABatchMayDifferOnlyIfBothLossesAgree) {
  in_every_step([](Step& step) { step.gradients.reset(); });
  at(second, 8).inputs[kData]["batch/0"] = Value(0);
  EXPECT_EQ(verdict(), "PASS");
  for (const std::optional<double> loss : {std::optional(9.0), std::optional<double>()}) {
    at(second, 8).loss = loss;
    EXPECT_EQ(verdict(), "FAIL data/batch/0");
  }
  at(second, 8).loss = at(whole, 8).loss;
  for (Record* run : controls()) at(*run, 8).loss.reset();
  EXPECT_EQ(verdict(), "FAIL data/batch/0");
}

TEST_F(ProbedDifferences, IdenticalGradientsExcuseAnArgumentButNotWhatTheUpdateLeaves) {
  in_every_step(
      [](Step& step) { step.inputs[kOther]["flag"] = step.after.state[kOther]["score"] = Value(1); });
  at(second, 8).inputs[kOther]["flag"] = Value(0);
  EXPECT_EQ(verdict(), "PASS");
  at(second, 8).after.state[kOther]["score"] = Value(0);
  EXPECT_EQ(verdict(), "FAIL other/score");
}

TEST_F(ProbedDifferences, ABufferMayDifferOnlyIfItIsSeenToEndEqual) {
  in_every_step([](Step& step) { step.after.state[kBuffers]["cache"] = Value(1); });
  at(second, 8).after.state[kBuffers]["cache"] = Value(0);
  EXPECT_EQ(verdict(), "FAIL buffers/cache");
  for (Record* run : all()) run->trace->end->state[kBuffers]["cache"] = Value(1);
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_EQ(judged().rulings.all().at("buffers/cache").disposition, Disposition::kInert);

  for (Record* run : {&second, &whole}) {
    const Trace complete = run->trace.value();
    run->trace->end->state[kBuffers].clear();
    EXPECT_EQ(verdict(), "FAIL buffers/cache");
    run->trace->end.reset();
    EXPECT_EQ(verdict(), "FAIL buffers/cache");
    run->trace = complete;
  }
}

TEST_F(ProbedDifferences, AMissingMomentIsLostExceptInJaxWhereItMayOnlyBeUnseen) {
  at(second, 8).after.state[kOptimizer].clear();
  EXPECT_EQ(verdict(), "FAIL optimizer/m");
  for (Record* run : all()) run->trace->probe->framework = "jax";
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(ProbedDifferences, AnOptimizersSettingMayBeAbsentButMayNotDiffer) {
  in_every_step([](Step& step) { step.inputs[kOptimizer]["decay"] = Value(0.1); });
  at(second, 8).inputs[kOptimizer].clear();
  EXPECT_EQ(verdict(), "PASS");
  at(second, 8).inputs[kOptimizer]["decay"] = Value(0.0);
  EXPECT_EQ(verdict(), "FAIL optimizer/decay");
}

TEST_F(ProbedDifferences, TheSamplesAreBlamedOnlyIfTheBatchDiffersOrWasNotSeen) {
  train_otherwise(second, 8);
  Tree& data = at(second, 8).inputs[kData];
  data["samples"] = Value(0);
  data["batch/mask"] = Value(0);
  EXPECT_EQ(verdict(), "FAIL gradients/w");
  data = {{"samples", Value(0)}};
  EXPECT_EQ(verdict(), "FAIL data/samples");
}

TEST_F(ProbedDifferences, AnRngMayDifferBeforeAStepThatSeedsItAnew) {
  at(second, 8).inputs[kRng]["torch"] = Value(0);
  EXPECT_EQ(verdict(), "PASS");
  at(second, 8).after.state[kRng]["torch"] = Value(0);
  EXPECT_EQ(verdict(), "FAIL rng/torch");
}

TEST_F(ProbedDifferences, ADeclarationCoversOnlyTheKeyThatItNames) {
  at(second, 8).after.state[kOptimizer]["m"] = Value(0);
  policy.ignore = {"rng/*"};
  EXPECT_EQ(verdict(), "FAIL optimizer/m");
  policy.ignore = {"optimizer/m"};
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_EQ(judged().rulings.all().at("optimizer/m").disposition, Disposition::kDeclared);
}

TEST_F(ProbedDifferences, AnRngThatAloneDiffersIsLeftToExperimentsOnlyIfAnyCanBeMade) {
  at(second, 8).inputs[kRng]["torch"] = at(second, 8).after.state[kRng]["torch"] = Value(0);
  whole.censuses = {std::make_shared<const Census>()};
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_TRUE(judged().rulings.all().at("rng/torch").is_provisional);
  policy.tolerance.rtol = 1e-3;
  EXPECT_EQ(verdict(), "FAIL rng/torch");
}

using SavedRngs = TracedRecords;

TEST_F(SavedRngs, OnlyAGlobalRngThatEveryResumeRestoredIsShared) {
  for (const char* name : {"cuda:0", "sampler"}) {
    first.trace->end->state[kRng][name] = second.trace->start->state[kRng][name] = Value("saved");
    second.trace->end->state[kRng][name] = Value(name);
  }
  trial = {Question::kContinues, {&first, &second}, {&whole}};
  const IdleGenerators generators(trial);
  EXPECT_TRUE(generators.was_restored_and_is_shared({kRng, "cuda:0"}));
  EXPECT_FALSE(generators.was_restored_and_is_shared({kRng, "sampler"}));
  // A state is often saved as several keys.
  EXPECT_TRUE(generators.was_restored_and_is_shared({kRng, "cuda:0"}));

  second.trace->start->state[kRng]["cuda:0"] = Value("seeded");
  EXPECT_FALSE(IdleGenerators(trial).was_restored_and_is_shared({kRng, "cuda:0"}));
}

TEST_F(SavedRngs, TheRngOfARankThatIsNewWasNotRestored) {
  second.other_ranks.emplace_back(second.trace.value()).end->state[kRng]["torch"] = Value("new");
  trial = {Question::kContinues, {&first, &second}, {&whole}};
  EXPECT_TRUE(IdleGenerators(trial).knows({kRng, "new"}));
  EXPECT_FALSE(IdleGenerators(trial).was_restored_and_is_shared({kRng, "new"}));
}

}  // namespace
}  // namespace ckptcheck
