#include <gmock/gmock.h>

#include <string>
#include <variant>
#include <vector>

#include "harness/judge/upgrade/pinned_test.h"

namespace ckptcheck::upgrade_test {
namespace {

using enum Observer;
using testing::Contains;
using testing::HasSubstr;

constexpr const char* kRename = R"(transforms = [{source_prefix = "fc.", target_prefix = "head."}])";
constexpr const char* kTranspose =
    R"(transforms = [{source = "fc.weight", target = "fc.weight", operations = ["transpose"]}])";
constexpr const char* kSplit =
    R"(transforms = [{source = "fc.weight", target = ["q.weight", "k.weight"], operations = ["split"]}])";
constexpr const char* kFuse =
    R"(transforms = [{source = ["q.weight", "k.weight"], target = "fc.weight", operations = ["concatenate"]}])";

Tensor picked(const Tensor& tensor, const Shape& shape, const std::vector<int>& elements) {
  const std::vector<double> numbers = tensor.numbers();
  std::vector<float> values;
  values.reserve(elements.size());
  for (const int each : elements) values.push_back(static_cast<float>(numbers.at(each)));
  return Tensor::from_floats(shape, values);
}

void transpose(Tree& model) {
  for (const char* label : {"weights/fc.weight", "optimizer/fc.weight/exp_avg", "ema/fc.weight"})
    model.at(label) = picked(std::get<Tensor>(model.at(label)), {3, 2}, {0, 3, 1, 4, 2, 5});
}

void split(Tree& model) {
  for (const auto& [label, leaf] : Tree(model)) {
    if (label.find("fc.weight") == std::string::npos) continue;
    const auto* tensor = std::get_if<Tensor>(&leaf);
    model.erase(label);
    model[replaced(label, "fc.", "q.")] = tensor != nullptr ? picked(*tensor, {1, 3}, {0, 1, 2}) : leaf;
    model[replaced(label, "fc.", "k.")] = tensor != nullptr ? picked(*tensor, {1, 3}, {3, 4, 5}) : leaf;
  }
}

void add_a_gate(Tree& model) {
  model["weights/gate"] = floats({0, 0});
  model["optimizer/gate/step"] = Value(0);
}

TEST(UpgradeRules, ARenamePassesWithOrWithoutARuleIfTheNewNameHasTheOldValue) {
  Pinned pin(kProbe, renaming("fc.", "head."));
  EXPECT_EQ(pin.reach(), "PASS");
  EXPECT_THAT(pin.judgement.notes, Contains(HasSubstr("fc.bias as head.bias")));
  EXPECT_EQ(pin.rules(kRename).reach(), "PASS");
  EXPECT_THAT(pin.judgement.notes, testing::Not(Contains(HasSubstr("With no rule"))));
}

TEST(UpgradeRules, ARenamedLayerThatWasNotLoadedFails) {
  const Pinned unloaded =
      Pinned(kProbe, renaming("fc.", "head.")).starts("weights/head.bias", shown(floats({0, 0})));
  EXPECT_EQ(Pinned(unloaded).rules(kRename).verdict(), "FAIL lost weights/head.bias");
  EXPECT_EQ(Pinned(unloaded).loss_off(5).verdict(), "FAIL lost fc.bias head.bias");
  // A first loss that agrees speaks against the load as the cause.
  EXPECT_EQ(Pinned(unloaded).loss_off(6).verdict(), "FAIL other loss at 6");
}

TEST(UpgradeRules, ARenamedLayersMomentsMustFollowIt) {
  Pinned pin = Pinned(kProbe, renaming("fc.", "head.")).starts("optimizer/head.weight/exp_avg", {});
  EXPECT_EQ(pin.verdict(), "FAIL lost optimizer/fc.weight/exp_avg");
  EXPECT_EQ(pin.rules(kRename).verdict(), "FAIL lost optimizer/head.weight/exp_avg");
}

TEST(UpgradeRules, ARuleThatMatchesNothingIsNamed) {
  Pinned pin = Pinned().rules(R"(transforms = [{source_prefix = "out.", target_prefix = "head."}])");
  EXPECT_EQ(pin.verdict(), "PASS");
  EXPECT_THAT(pin.judgement.notes,
              Contains("No pinned parameter matches these transforms: out.* -> head.*."));
}

TEST(UpgradeRules, AnOperationIsCheckedExactlyOnTheWeightItsMomentsAndItsEma) {
  EXPECT_EQ(Pinned(kProbe, {}, split).rules(kFuse).reach(), "PASS");
  for (const Observer observer : {kProbe, kOwnTrace}) {
    EXPECT_EQ(Pinned(observer, transpose).rules(kTranspose).reach(), "PASS");
    EXPECT_EQ(Pinned(observer, split).rules(kSplit).reach(), "PASS");
    for (const std::string label : {"weights/fc.weight", "optimizer/fc.weight/exp_avg", "ema/fc.weight"}) {
      const Tensor reshaped = picked(std::get<Tensor>(model_at(4).at(label)), {3, 2}, {0, 1, 2, 3, 4, 5});
      EXPECT_EQ(
          Pinned(observer, transpose).rules(kTranspose).starts(label, shown(reshaped, observer)).verdict(),
          "FAIL lost " + label);
    }
  }
}

TEST(UpgradeRules, AnOperationWithNoRuleIsInconclusiveIfTheLossesAgree) {
  EXPECT_EQ(Pinned(kProbe, transpose).verdict(), "INCONCLUSIVE lost fc.weight fc.weight (undeclared)");
  EXPECT_EQ(Pinned(kProbe, split).verdict(), "INCONCLUSIVE lost fc.weight k.weight q.weight (undeclared)");
  EXPECT_EQ(Pinned(kProbe, split).loss_off(5).verdict(), "FAIL lost fc.weight k.weight q.weight");
}

TEST(UpgradeRules, AFusedStepCountIsCheckedOnlyIfItsSourcesAgree) {
  Pinned pin = Pinned(kProbe, {}, split).rules(kFuse).starts("optimizer/fc.weight/step", 1);
  EXPECT_EQ(pin.verdict(), "FAIL lost optimizer/fc.weight/step");
  EXPECT_EQ(pin.pin_starts("optimizer/k.weight/step", 3).reach(),
            "PASS without the restored optimizer/fc.weight/step");
}

TEST(UpgradeRules, ATensorThatTheCheckpointHoldsInAnotherFormIsListedAsNotCompared) {
  for (const Observer observer : {kProbe, kOwnTrace}) {
    Pinned pin = Pinned(observer, transpose).rules(kTranspose);
    store(pin.saver, "ema/fc.weight", Tensor::zeros(DType::kF16, {2, 3}));
    EXPECT_EQ(pin.reach(), "PASS without the restored ema/fc.weight");
    store(pin.saver, "ema/fc.weight", {});
    EXPECT_EQ(pin.reach(), "PASS without the restored ema/fc.weight");
  }
}

TEST(UpgradeRules, AMomentOfUnknownValueIsLostUnlessTheOptimizerHasAnotherInItsPlace) {
  Pinned pin = Pinned(kProbe, transpose).rules(kTranspose).starts("optimizer/fc.weight/exp_avg", {});
  store(pin.saver, key_in_file("optimizer/fc.weight/exp_avg"), {});
  EXPECT_EQ(pin.verdict(), "FAIL lost optimizer/fc.weight/exp_avg");
  EXPECT_EQ(pin.starts("optimizer/fc.weight/m", "float32[3, 2] 1").reach(),
            "PASS without the restored optimizer/fc.weight/exp_avg");
}

TEST(UpgradeRules, ATransformThatDoesNotFitThePinIsAnErrorThatNamesIt) {
  Pinned pin = Pinned().rules(R"(transforms = [{name = "thirds", source = "fc.weight", )"
                              R"(target = ["q", "k", "v"], operations = ["split"]}])");
  EXPECT_THAT([&] { pin.verdict(); }, testing::ThrowsMessage<Error>(HasSubstr("\"thirds\" does not fit")));
}

TEST(UpgradeRules, ANewParameterNeedsARuleAndThenOtherTrainingIsInconclusive) {
  Pinned pin(kProbe, add_a_gate);
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE lost gate (undeclared)");
  EXPECT_EQ(pin.rules(R"(training_only = ["gate"])").verdict("weights/gate"), "PASS; declared");
  EXPECT_EQ(pin.loss_off(5).verdict(), "INCONCLUSIVE other loss at 5 (other model)");
  EXPECT_EQ(pin.starts("scaler/growth", 0).verdict(), "FAIL lost scaler/growth");
}

TEST(UpgradeRules, ADroppedParameterNeedsARuleAndThenOtherTrainingIsInconclusive) {
  Pinned pin(kProbe, without("fc.weight"));
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE lost fc.weight (undeclared)");
  EXPECT_EQ(pin.rules(R"(inference_only = ["fc.weight"])").verdict("ema/fc.weight"), "PASS; declared");
  EXPECT_EQ(pin.loss_off(5).verdict(), "INCONCLUSIVE other loss at 5 (other model)");
}

TEST(UpgradeRules, ABufferThatIsNoLongerSavedIsJudgedThroughTheLosses) {
  Pinned pin = Pinned().starts("buffers/bn.running_mean", shown(floats({0, 0})));
  EXPECT_EQ(pin.rules(R"(non_persistent = ["bn.*"])").verdict("buffers/bn.running_mean"), "PASS; declared");
  EXPECT_EQ(pin.loss_off(5).verdict(), "FAIL other loss at 5");
}

TEST(UpgradeRules, AWeightThatIsNowTiedToAnotherNeedsAnAlias) {
  const Code with_a_head = [](Tree& model) { model["weights/head"] = model.at("weights/fc.weight"); };
  Pinned pin(kProbe, {}, with_a_head);
  EXPECT_EQ(pin.verdict(), "INCONCLUSIVE lost head (undeclared)");
  EXPECT_EQ(pin.rules(R"(aliases = {head = "fc.weight"})").reach(), "PASS");
}

}  // namespace
}  // namespace ckptcheck::upgrade_test
