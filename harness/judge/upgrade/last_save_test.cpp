#include <gmock/gmock.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/judge/upgrade/pinned_test.h"
#include "harness/judge/upgrade/saved_values.h"

namespace ckptcheck::upgrade_test {
namespace {

using enum Observer;
using testing::ElementsAre;
using testing::IsEmpty;

// It moves by 0.5 in each element after the cut.
Tensor bias_off_by(float share_of_movement) {
  return floats({8 + (0.5F * share_of_movement), 9 + (0.5F * share_of_movement)});
}

Tensor integers(const std::vector<std::int64_t>& values) {
  return Tensor::from_integers({std::ssize(values)}, values);
}

Tensor cast(DType dtype, const std::vector<double>& values) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  encode_all(dtype, values, bytes.data());
  return Tensor::from_bytes(dtype, {std::ssize(values)}, bytes);
}

TEST(UpgradeSave, ATensorMayBeOffByAThousandthOfHowFarItMoved) {
  const std::string label = "weights/fc.bias";
  EXPECT_EQ(Pinned().ends(label, bias_off_by(0.9e-3F)).verdict(), "PASS");
  EXPECT_EQ(Pinned().ends(label, bias_off_by(1.1e-3F)).verdict(label), "FAIL saved weights/fc.bias; lost");
  EXPECT_EQ(Pinned().ends(label, bias_off_by(0.019F)).elsewhere().verdict(label),
            "INCONCLUSIVE saved weights/fc.bias (rounding); unproven");
  EXPECT_EQ(Pinned().ends(label, bias_off_by(0.021F)).elsewhere().verdict(), "FAIL saved weights/fc.bias");
  EXPECT_EQ(Pinned().ends(label, bias_off_by(NAN)).elsewhere().verdict(), "FAIL saved weights/fc.bias");
}

TEST(UpgradeSave, ATensorOfSixteenBitsMayAlsoBeOffByItsLastBit) {
  for (const auto& [dtype, bit] : {std::pair{DType::kBF16, 0x1p-7}, {DType::kF16, 0x1p-10}}) {
    const Tensor ones = cast(dtype, {1, 1});
    EXPECT_EQ(Pinned().saves("half", cast(dtype, {1, 1 + bit}), ones).verdict(), "PASS");
    EXPECT_EQ(Pinned().saves("half", cast(dtype, {1, 1 + (16 * bit)}), ones).verdict(), "FAIL saved half");
  }
}

TEST(UpgradeSave, IntegersMustBeExactUnderAnyTolerance) {
  Pinned pin = Pinned().elsewhere().saves("order", integers({1, 1000001}), integers({1, 1000000}));
  pin.policy.tolerance.rtol = 0.1;
  EXPECT_EQ(pin.verdict(), "FAIL saved order");
  EXPECT_THAT(pin.asked, IsEmpty());
}

TEST(UpgradeSave, ANumberThatDiffersPassesOnlyIfAnUnbrokenRunOfTodaysCodeSavesItToo) {
  for (const auto& [now, then] : {std::pair<Leaf, Leaf>{Value(2), Value(1)}, {floats({2}), floats({1})}}) {
    Pinned pin = Pinned().saves("version", now, then);
    EXPECT_EQ(pin.verdict(), "FAIL saved version");
    EXPECT_THAT(pin.asked, ElementsAre(Request::kFreshRun));
    Record& fresh = pin.further[Request::kFreshRun] = run_of(kProbe, 0, 8);
    EXPECT_EQ(pin.verdict(), "FAIL saved version");
    store(fresh, "version", then);
    EXPECT_EQ(pin.verdict(), "FAIL saved version");
    store(fresh, "version", now);
    EXPECT_EQ(pin.verdict("version"), "PASS; equivalent");
  }
}

TEST(UpgradeSave, AnUnbrokenRunExcusesNoNumberIfNothingElseShowsTheSameTraining) {
  Pinned pin = Pinned(kLog, without("/"), without("/")).saves("w", Value(0.7), Value(0.5), Value(0.1));
  pin.further[Request::kFreshRun] = pin.today;
  EXPECT_EQ(pin.verdict(), "FAIL saved w");
}

TEST(UpgradeSave, StringsAndNewKeysAreNotCompared) {
  EXPECT_EQ(Pinned(kLog).saves("path", Value("b"), Value("a")).saves("new", floats({1, 2}), {}).verdict(),
            "PASS");
}

TEST(UpgradeSave, ADeclarationOrTheBaselineExcusesAKey) {
  const Pinned timed = Pinned().saves("seconds", Value(9.5), Value(1.5));
  EXPECT_EQ(Pinned(timed).verdict("seconds"), "FAIL saved seconds; lost");
  EXPECT_EQ(Pinned(timed).ignoring("seconds").verdict("seconds"), "PASS; declared");
  EXPECT_EQ(Pinned(timed).unstable("seconds").verdict("seconds"), "PASS; incidental");
  Pinned pin = timed;
  pin.policy.presets = {
      {.marker = "step", .keys = {{.glob = "flops", .reason = "an estimate", .since = "1"}}}};
  EXPECT_EQ(pin.verdict(), "FAIL saved seconds");
  pin.policy.presets.front().keys.push_back({.glob = "seconds", .reason = "a time", .since = "1"});
  EXPECT_EQ(pin.verdict("seconds"), "PASS; declared");
}

TEST(UpgradeSave, ASavedRngIsLeftToTheProbeIfThereIsOne) {
  const Tensor state = Tensor::zeros(DType::kU8, {5056});
  const Tensor other = cast(DType::kU8, std::vector<double>(5056, 1));
  EXPECT_EQ(Pinned(kProbe).saves("rng", other, state).verdict("rng"), "PASS; inert");
  EXPECT_EQ(Pinned(kLog).saves("rng", other, state).verdict("rng"), "FAIL saved rng; lost");
}

TEST(UpgradeSave, AComponentIsNamedOnlyIfItAloneDiffersAndIsNoMereResult) {
  const auto named = [](Pinned pin) {
    pin.verdict();
    return pin.judgement.grounds.at(0).component;
  };
  const Tensor zeros = Tensor::zeros(DType::kF32, {2, 3});
  EXPECT_EQ(named(Pinned().ends("ema/fc.weight", zeros)), Component::kEma);
  EXPECT_EQ(named(Pinned().ends("weights/fc.weight", zeros)), Component::kOther);
  EXPECT_EQ(named(Pinned().ends("ema/fc.weight", zeros).ends("weights/fc.bias", bias_off_by(1))),
            Component::kOther);
  EXPECT_EQ(named(Pinned().saves("step", Value(4), Value(8))), Component::kOther);
}

TEST(UpgradeSave, ATensorIsComparedUnderTheNameThatItsRestoredValueShowed) {
  EXPECT_EQ(Pinned(kProbe, renaming("fc.", "head.")).ends("weights/head.bias", bias_off_by(1)).verdict(),
            "FAIL saved weights/head.bias");
}

TEST(UpgradeSave, AValueWhoseKeyIsGoneMustBeFoundUnderAnotherIfTrainingMovedIt) {
  Pinned pin(kLog, renaming("ema/fc.", "ema/shadow."));
  EXPECT_EQ(pin.verdict(), "PASS");
  pin.ends("ema/shadow.weight", Tensor::zeros(DType::kF32, {2, 3}));
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE saved ema/fc.weight (vanished)");
  EXPECT_EQ(pin.ignoring("ema/*").verdict(), "PASS");
  const Tensor frozen = floats({0.5, 0.25, 1, 2, 3});  // with the shape of no trained tensor
  EXPECT_EQ(Pinned().saves("frozen", {}, frozen, frozen).reach(), "PASS without the saved frozen");
}

TEST(UpgradeSave, OneOfTodaysValuesStandsForTwoPinnedOnesOnlyIfTheyAreOneTensor) {
  const Tensor tied = floats({0.5, 0.25});
  EXPECT_EQ(Pinned(kLog).saves("a", tied, tied).saves("b", {}, tied).verdict(), "PASS");
  EXPECT_EQ(Pinned(kLog).saves("a", tied, tied).saves("b", {}, floats({0.5, 0.2500001F})).verdict(),
            "INCONCLUSIVE saved b (vanished)");
  EXPECT_EQ(Pinned(kLog).saves("bad_epochs", {}, Value(8)).verdict(),
            "INCONCLUSIVE saved bad_epochs (vanished)");
}

TEST(UpgradeSave, WhatTheProbeComparedAtTheStartNeedNotBeSavedAgain) {
  Pinned pin = Pinned().saves("count", {}, Value(3)).saves("order", {}, integers({1, 2}));
  EXPECT_EQ(pin.reach(), "PASS");
  store(pin.today, "model/fc.bias", {});
  EXPECT_EQ(pin.reach(), "PASS without the saved weights/fc.bias");
  store(pin.today, "ema/fc.weight", {});
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE saved ema/fc.weight (vanished)");
}

TEST(UpgradeSave, SavesOfDifferentStepsAreNotCompared) {
  Pinned pin = Pinned(kLog).ends("weights/fc.bias", bias_off_by(1));
  pin.pinned.files.at("last").step = 8;
  EXPECT_EQ(pin.verdict(), "FAIL saved model/fc.bias");
  pin.today.files.at("last").step = 8;
  EXPECT_EQ(pin.verdict(), "FAIL saved model/fc.bias");
  pin.today.files.at("last").step = 6;
  EXPECT_EQ(pin.reach(), "PASS without checkpoint, data, restored state");
}

TEST(UpgradeSave, ASaveIsComparedByTheStepInItsNameIfItHoldsNoneOfTheTensorsThatWereTrained) {
  Pinned pin;
  pin.pinned.files.at("last").step = pin.today.files.at("last").step = 8;
  for (const auto& [label, stale] : model_at(1)) store(pin.today, key_in_file(label), stale);
  EXPECT_EQ(pin.verdict(), "FAIL saved ema/fc.weight");
}

TEST(UpgradeSave, ASaveThatCannotBeOpenedFailsUnlessThePinsCouldNotEither) {
  const auto damaged = [](const RunFile::Members&) { return Contents{.damage = "cut short"}; };
  Pinned pin;
  pin.today.files.at("last").open = damaged;
  EXPECT_EQ(pin.verdict(), "FAIL damaged");
  pin.pinned.files.at("last").open = damaged;
  EXPECT_EQ(pin.reach(), "PASS without checkpoint");
  pin.pinned.last_save.reset();
  EXPECT_EQ(pin.verdict(), "FAIL damaged");
}

TEST(UpgradeSave, AStateFileBesideTheCheckpointIsPartOfTheSave) {
  Pinned pin(kLog);
  pin.pinned.files["best.pt"] = file_of("best.pt", {{"best.pt/w", floats({1, 2})}});
  EXPECT_EQ(pin.verdict(), "PASS");
  pin.upgrade.baseline.state_files = {"best.pt"};
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE saved best.pt/w (vanished)");
  pin.today.files["best.pt"] = file_of("best.pt", {{"best.pt/w", floats({1, 3})}});
  EXPECT_EQ(pin.verdict(), "FAIL saved best.pt/w");
}

TEST(UpgradeSave, BytesThatCannotBeReadAsNumbersAreNoEvidence) {
  const Tensor opaque{.shape = {4}, .opaque = true};
  const Tensor meta{.dtype = DType::kF32, .shape = {4}, .has_values = false};
  Pinned pin =
      Pinned(kProbe, without("/"), without("/")).saves("blob", opaque, opaque).saves("meta", meta, meta);
  EXPECT_EQ(pin.verdict(), "PASS");
  for (Step& step : pin.today.trace.value().steps) step.loss.reset();
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE unobserved");
}

TEST(UpgradeSave, OnlyLikeValuesHaveADistance) {
  const Tensor pair = floats({1, 2});
  const Value big(BigInteger{"18446744073709551616"});
  struct Case {
    Leaf actual, expected;
    std::optional<double> distance;
  };
  const std::vector<Case> cases{{floats({4, 6}), pair, 5},
                                {integers({4, 6}), pair, 5},
                                {cast(DType::kI32, {1, 2}), integers({1, 2}), 0},
                                {integers({(1LL << 60) + 1}), integers({1LL << 60}), 1},
                                {floats({NAN, 2}), floats({NAN, 2}), 0},
                                {floats({NAN, 2}), pair, HUGE_VAL},
                                {floats({1, 2, 3}), pair, {}},
                                {Tensor::zeros(DType::kC64, {2}), pair, {}},
                                {pair, Tensor{.shape = {2}, .opaque = true}, {}},
                                {Value(3), Value(2.5), 0.5},
                                {big, big, 0},
                                {big, Value(1), 1},
                                {Value(true), Value(false), 1},
                                {Value(), Value(0.5), HUGE_VAL},
                                {Value(0.5), Value(), {}},
                                {Value(1), Value("1"), {}}};
  for (const Case& each : cases)
    EXPECT_EQ(distance(each.actual, each.expected), each.distance)
        << show(each.actual) << ", " << show(each.expected);
}

TEST(UpgradeSave, ATensorIsFoundByItsBytesAndItsShape) {
  const Tensor flat = floats({1, 2});
  const TensorsByHash files({{"w", flat}});
  EXPECT_TRUE(files.find("float32[2] " + hash_of(flat)));
  EXPECT_FALSE(files.find("float32[1, 2] " + hash_of(flat)));
  EXPECT_EQ(shape_shown("float32[3, 4] 1f"), Shape({3, 4}));
  for (const char* text : {"1f", "float32[3", "list[a] 1f", "float32[99999999999999999999] 1f"})
    EXPECT_EQ(shape_shown(text), std::nullopt) << text;
}

TEST(UpgradeSave, ABestScoreOrBestWeightsMustBeFoundAlthoughTheyHaveNotMoved) {
  const auto verdict = [](const Leaf& leaf) { return Pinned(kLog).saves("best", {}, leaf, leaf).verdict(); };
  EXPECT_EQ(verdict(Value(0.04851234)), "INCONCLUSIVE saved best (vanished)");
  EXPECT_EQ(verdict(floats({41, 42})), "INCONCLUSIVE saved best (vanished)");
  EXPECT_EQ(verdict(Value(0.25)), "PASS");
  EXPECT_EQ(verdict(floats({41, 42, 43, 44, 45, 46, 47})), "PASS");
}

}  // namespace
}  // namespace ckptcheck::upgrade_test
