#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "harness/judge/file_trial_test.h"

namespace ckptcheck {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Not;
using enum Component;
using enum Request;

class NoisyFiles : public FileTrial {};
class NoisyTraining : public FileTrial {};

Tensor pair_of(DType dtype, double a, double b) {
  std::vector<std::byte> stored(2 * size_of(dtype));
  encode_all(dtype, std::array{a, b}, stored.data());
  return Tensor::from_bytes(dtype, {2}, stored);
}

TEST_F(NoisyFiles, ANumberThatBecomesNaNAnotherTypeOrMissingIsNeverWithinTheNoise) {
  add_noise();
  saved("best", 0.25, 0.250002, 0.25);
  set(third, "best", Value(0.250001));
  EXPECT_EQ(verdict(), "PASS");
  for (const Value& resumed : {Value(std::nan("")), Value("0.25")}) {
    set(second, "best", resumed);
    EXPECT_EQ(verdict("best"), "FAIL lost") << resumed.show();
  }
  drop(second, "best");
  EXPECT_EQ(verdict("best"), "FAIL lost");
  saved("best", HUGE_VAL, 0.25, HUGE_VAL);
  EXPECT_EQ(verdict("best"), "FAIL lost");
}

TEST_F(NoisyFiles, ATensorWithANaNAnotherTypeOrOtherWholeNumbersIsNeverWithinTheNoise) {
  add_noise();
  const std::vector<std::pair<Tensor, Tensor>> table{
      {floats({NAN, 2}), floats({1, 2})},
      {pair_of(DType::kF16, 1, 2), floats({1, 2})},
      {pair_of(DType::kI64, 1e9, 1e9 + 1), pair_of(DType::kI64, 1e9, 1e9)}};
  for (const auto& [resumed, unbroken] : table) {
    saved_tensor("t", Tensor::zeros(unbroken.dtype, {2}), resumed, unbroken);
    EXPECT_EQ(verdict("t"), "FAIL lost") << resumed.show();
  }
}

TEST_F(NoisyFiles, AStringOrAFurtherKeyGetsNoTolerance) {
  add_noise();
  saved("phase", "warm", "warm", "cool");
  set(second, "extra", Value(0.5));
  EXPECT_EQ(verdict("phase"), "FAIL lost");
  EXPECT_EQ(verdict("extra"), "FAIL lost");
}

TEST_F(NoisyFiles, OtherBitsForTheSameValueAreWithinAnyNoise) {
  add_noise();
  saved("offset", 0.0, -0.0, 0.0);
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(NoisyFiles, AFewUnitsInTheLastPlaceAreThoseOfTheTensorsOwnType) {
  add_noise();
  const std::vector<std::tuple<DType, double, std::string>> table{{DType::kBF16, 0x1p-6, "PASS"},
                                                                  {DType::kF16, 0x1p-6, "PASS"},
                                                                  {DType::kF32, 0x1p-6, "INCONCLUSIVE"},
                                                                  {DType::kF8E4M3, 0.25, "INCONCLUSIVE"},
                                                                  {DType::kF32, 0.25, "FAIL"}};
  for (const auto& [dtype, gap, expected] : table) {
    saved_tensor("t", pair_of(dtype, 0, 0), pair_of(dtype, 2.5, 2.5 + gap), pair_of(dtype, 2.5, 2.5));
    EXPECT_EQ(verdict(), expected) << name_of(dtype) << " " << gap;
  }
}

TEST_F(NoisyFiles, ASavedFloatOnWhichTheControlsAgreeMayDifferByTwoUnitsInTheLastPlace) {
  add_noise();
  saved("lr", 0.5, 0.3 * (1 + 0x1p-23), 0.3);
  EXPECT_EQ(verdict(), "PASS");
  saved("lr", 0.5, 0.3 * (1 + 0x1p-20), 0.3);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kBeyondNoise));
}

TEST_F(NoisyFiles, InAnExperimentAFloatOnWhichTheControlsAgreeIsLostWithoutAskingForAClock) {
  question = Question::kExperiment;
  add_noise();
  saved("lr", 0.5, 0.3 * (1 + 0x1p-20), 0.3);
  EXPECT_EQ(verdict("lr"), "FAIL lost");
  EXPECT_THAT(asked, Not(Contains(kShiftedClock)));
}

TEST_F(NoisyFiles, AFractionInATensorOfOneElementIsNoCount) {
  add_noise();
  saved_tensor("scale", floats({1}), floats({2.500001F}), floats({2.5}));
  EXPECT_EQ(verdict(), "PASS");
  saved_tensor("scale", floats({1}), floats({2.000001F}), floats({2}));
  EXPECT_EQ(verdict("scale"), "FAIL lost");
}

TEST_F(NoisyFiles, ATensorThatIsTooNoisyIsLeftOutOnlyIfATraceShowsThatItWasRestored) {
  const auto with = [&](Component part, float resumed) {
    saved_tensor("bias", floats({0}), floats({resumed}), floats({1.5}), {part});
    set(third, "bias", floats({2}), {part});
    return verdict("bias");
  };
  add_noise();
  EXPECT_EQ(with(kWeights, 0.7F), "INCONCLUSIVE noisy");
  probe_all();
  add_noise();
  for (const Component part : {kWeights, kBuffers, kOptimizer, kEma})
    EXPECT_EQ(with(part, 0.7F), "PASS noisy") << name_of(part);
  EXPECT_EQ(with(kOther, 0.7F), "INCONCLUSIVE noisy");
  EXPECT_EQ(with(kOptimizer, 1.6F), "PASS");
  EXPECT_EQ(with(kOptimizer, 40), "FAIL lost");
}

TEST_F(NoisyFiles, WeightsInJsonHaveTheirOwnNoise) {
  add_noise();
  const auto save_json = [](Record& run, double by) {
    Tree tree{{"step", Value(run.stop)}};
    for (int i = 0; i < 3; ++i)
      tree.emplace(fmt::format("w/{}", i), Value((double(run.stop) + 0.5) * (1 + by)));
    (run.files["last"] = file_of("last", tree)).is_checkpoint = true;
  };
  for (const auto& [run, by] : shares_of_noise()) save_json(*run, by * 1e-4);
  ASSERT_EQ(verdict(), "PASS");
  EXPECT_NEAR(judgement.noise.value().state.value().noise, 1e-4, 1e-6);
  save_json(second, 0.1);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kEndsOtherwise));
}

TEST_F(NoisyFiles, AnExportIsHeldAgainstATenthOfItsNormAndMustBeThere) {
  add_noise();
  const auto exported = [](Record& run, double by) {
    put(run, "best.pt", floats({1, static_cast<float>(10 * (1 + by))}));
  };
  for (const auto& [run, by] : shares_of_noise()) exported(*run, by * 1e-5);
  later.files.erase("best.pt");
  EXPECT_EQ(verdict(), "PASS");
  exported(later, 0);
  exported(second, 1e-3);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kBeyondNoise));
  exported(second, 1e-2);
  EXPECT_EQ(verdict("best.pt/w"), "FAIL lost");
  second.files.erase("best.pt");
  EXPECT_EQ(verdict("best.pt"), "FAIL lost");
}

TEST_F(NoisyFiles, AnIgnoredTensorDoesNotCountTowardsTheNoise) {
  add_noise();
  float time = 0;
  for (Record* run : all()) set(*run, "timings", floats({++time, 1, 1, 1}));
  EXPECT_THAT(kinds(), ElementsAre(Kind::kTooNoisy));
  policy.ignore = {"timings"};
  EXPECT_EQ(verdict("timings"), "PASS declared");
}

TEST_F(NoisyFiles, AnRngThatVariesBetweenTheControlsIsNotExcusedAsNoise) {
  add_noise();
  std::int64_t state = 1'000'000;
  for (Record* run : all()) set(*run, "rng", Value(++state), {kRng});
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNotReproducible));
}

TEST_F(NoisyFiles, AControlAboutClocksShowsADurationButWidensNoTensorsAllowance) {
  add_noise();
  saved("minutes", 1, 1, 2);
  EXPECT_EQ(verdict("minutes"), "FAIL lost");
  Record slow = later;
  set(slow, "minutes", Value(3));
  answers = {{kShiftedClock, &slow}};
  EXPECT_EQ(verdict("minutes"), "PASS noisy");
  shift_weights(slow, 1e-3);
  shift_weights(second, 1e-3);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kBeyondNoise));
}

TEST_F(NoisyTraining, TheTrueClockIsTriedIfTheFastOneCannotBeHad) {
  add_noise();
  saved("day", "Monday", "Tuesday", "Monday");
  Record tomorrow = later;
  set(tomorrow, "day", Value("Tuesday"));
  answers = {{kShiftedClock, nullptr}, {kLaterControl, &tomorrow}};
  EXPECT_EQ(verdict("day"), "PASS incidental");
}

TEST_F(NoisyTraining, TheSecondControlMeasuresNoiseIfItHasTheSameHashSeed) {
  add_noise();
  for (Record* run : all()) run->hash_seed.reset();
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(asked, ElementsAre(kSecondControl, kThirdControl));
  EXPECT_EQ(judgement.noise.value().controls, 3);
}

TEST_F(NoisyTraining, WeightsFarBeyondTheNoiseFailAlthoughTheLossesAreWithinIt) {
  saved("seen", 70, 50, 120);
  for (Record* run : all()) put(*run, "best.pt", floats({1, run == &second ? 3.0F : 2.0F}));
  for (const bool traced : {false, true}) {
    if (traced) probe_all();
    add_noise();
    shift_weights(second, 0.5);
    ASSERT_THAT(kinds(), ElementsAre(Kind::kEndsOtherwise, Kind::kCounterRestarted)) << traced;
    for (const Difference& each : judgement.grounds.front().differences) EXPECT_NE(each.key, "best.pt/w");
  }
}

TEST_F(NoisyTraining, LossesFarBeyondTheNoiseFailUnlessTheyAreOnlyLoggedAndTheWeightsAreWithinIt) {
  add_noise();
  shift_losses(second, 0.5);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kBeyondNoise));
  save_no_weights();
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
  probe_all();
  add_noise();
  shift_losses(second, 0.5);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
}

TEST_F(NoisyTraining, ALossThatIsFarOffBeforeTheCutIsNotTheResumesFault) {
  probe_all();
  add_noise();
  shift_losses(first, 0.5);
  ASSERT_THAT(kinds(), ElementsAre(Kind::kBeyondNoise));
  EXPECT_EQ(judgement.noise.value().excess.what, "the loss before the cut");
}

TEST_F(NoisyTraining, ALossThatIsNaNOnlyAfterTheResumeFails) {
  probe_all();
  add_noise();
  second.trace.value().steps.back().loss = NAN;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
}

TEST_F(NoisyTraining, WithoutALogTheWeightsDecideAndARunFromTheEndIsHeldToTheirNoise) {
  log_nothing();
  add_noise();
  from_end = third;
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_FALSE(judgement.noise.value().losses);
  from_end = first;
  shift_weights(*from_end, 1e-5);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kRetrains));
  shift_weights(second, 0.5);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kEndsOtherwise));
}

TEST_F(NoisyTraining, NoiseThatNeitherALossNorATensorMeasuresCannotPass) {
  probe_all();
  add_noise();
  save_no_weights();
  EXPECT_EQ(verdict(), "PASS");
  for (Record* run : all()) {
    for (Step& step : run->trace.value().steps) step.loss.reset();
  }
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnobserved));
}

TEST_F(NoisyTraining, OnlyTheContentsOfABatchMayVaryBetweenSeededControls) {
  const auto with_other = [&](Component component, const Words& keys) {
    probe_all();
    add_noise();
    Step& step = third.trace.value().steps.at(3);
    for (const std::string& key : keys) step.inputs[component][key] = Value(-1.0);
    if (component == kRng) step.after.state[kRng] = step.inputs[kRng];
    return kinds();
  };
  EXPECT_THAT(with_other(kData, {"batch/0"}), testing::IsEmpty());
  EXPECT_THAT(with_other(kData, {"batch/0", "samples"}), ElementsAre(Kind::kNotReproducible));
  EXPECT_THAT(with_other(kRng, {"torch"}), ElementsAre(Kind::kNotReproducible));
  EXPECT_THAT(with_other(kSchedule, {"rate/Adam/0"}), ElementsAre(Kind::kNotReproducible));
}

TEST_F(NoisyTraining, ABatchInATrainersOwnTraceMustNotVaryBetweenTheControls) {
  probe_all();
  add_noise();
  for (Record* run : all()) run->trace.value().probe.reset();
  EXPECT_EQ(verdict(), "PASS");
  third.trace.value().steps.at(3).inputs[kData]["batch/0"] = Value(-1);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNotReproducible));
}

TEST_F(NoisyTraining, OneControlIsEnoughToBlameWhatRoundingCannotCause) {
  policy.measures_noise = true;
  saved("phase", "warm", "warm", "cool");
  for (const bool traced : {false, true}) {
    if (traced) probe_all();
    EXPECT_EQ(verdict("phase"), "FAIL lost");
    EXPECT_THAT(asked, ElementsAre(kSecondControl, kShiftedClock));
  }
}

TEST_F(NoisyTraining, WeightsThatDifferWithNoLossToJudgeByNeedSixControlsToFail) {
  policy.measures_noise = true;
  log_nothing();
  shift_weights(second, 1e-5);
  EXPECT_EQ(verdict("w"), "FAIL lost");
  EXPECT_THAT(asked, Contains(kSixthControl));
}

}  // namespace
}  // namespace ckptcheck
