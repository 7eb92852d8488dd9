#include <gmock/gmock.h>

#include <random>

#include "harness/adapter/merge_check.h"
#include "harness/adapter/rounding.h"
#include "harness/adapter/unused.h"
#include "harness/formats/safetensors.h"
#include "harness/tree/recode.h"
#include "testing/scratch.h"

// What PEFT itself merges is in testing/python/exports_test.py.
namespace ckptcheck::peft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Rounding, AgreesWithACastOnTiesSubnormalsAndOverflow) {
  for (const DType type : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    const Rounding rounded(type);
    for (int exponent = -155; exponent <= 130; ++exponent) {
      for (const double digits :
           {1.0, 1 + rounded.unit(), 1 + 3 * rounded.unit(), 2 - rounded.unit(), -1.2345678}) {
        const double number = std::ldexp(digits, exponent);
        std::array<std::byte, 8> bytes{};
        encode_all(type, {&number, 1}, bytes.data());
        ASSERT_EQ(rounded(number), decode(type, bytes.data())) << name_of(type) << " " << number;
      }
    }
  }
}

TEST(UnusedHeads, AHeadThatTheMergedClassNeedsIsNeverExcused) {
  EXPECT_TRUE(is_unused_head("lm_head.weight", {}, "LlamaForSequenceClassification", true));
  EXPECT_FALSE(is_unused_head("lm_head.weight", {}, "FSDPLlamaForCausalLM", true));
  EXPECT_FALSE(is_unused_head("cls.predictions.bias", {}, "BertForMaskedLM", true));
  EXPECT_FALSE(is_unused_head("classifier.weight", {}, "BertForTokenClassification", true));
  EXPECT_FALSE(is_unused_head("bert.pooler.dense.weight", {}, "BertForSequenceClassification", true));
}

// A layer that is large enough for several threads, with a rank of 1, so that a product has no order of sums.
class Merges : public testing::Test {
 protected:
  static constexpr std::int64_t kRows = 1500, kColumns = 1501;

  Merges() {
    std::mt19937 engine(1);
    std::normal_distribution<float> normal(0, 0.02F);
    for (std::vector<float>* numbers : {&a, &b})
      std::ranges::generate(*numbers, [&] { return normal(engine); });
    adapter = {{"base_model.model.fc.lora_A.weight", Tensor::from_floats({1, kColumns}, a)},
               {"base_model.model.fc.lora_B.weight", Tensor::from_floats({kRows, 1}, b)}};
    base = merged = {{"norm.weight", Tensor::from_floats({2}, std::array{1.0F, 2.0F})}};
    base["fc.weight"] = merged["fc.weight"] = Tensor::zeros(DType::kF32, {kRows, kColumns});
  }

  // The base has 1/16 everywhere.
  void merge_in(DType type) {
    std::vector<float> numbers(kRows * kColumns, 0.0625F);
    base["fc.weight"] = cast(Tensor::from_floats({kRows, kColumns}, numbers), type);
    for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] += b[i / kColumns] * a[i % kColumns] * 2;
    merged["fc.weight"] = cast(Tensor::from_floats({kRows, kColumns}, numbers), type).in_memory();
  }

  MergeCheck check(const std::string& settings = "", const Words& ignore = {}) const {
    scratch.write(
        "adapter/adapter_config.json",
        R"({"peft_type": "LORA", "r": 1, "lora_alpha": 2, "target_modules": ["fc"])" + settings + "}");
    write_safetensors(adapter, scratch / "adapter/adapter_model.safetensors");
    write_safetensors(base, scratch / "base.safetensors");
    write_safetensors(merged, scratch / "merged.safetensors");
    return check_merge(scratch / "base.safetensors", scratch / "merged.safetensors", scratch / "adapter",
                       {.ignore = ignore});
  }

  std::string refusal(const std::string& settings = "") const {
    return error_of([&] { check(settings); });
  }

  static Words codes_of(const MergeCheck& result) {
    Words codes;
    for (const Finding& finding : result.findings) codes.push_back(finding.code);
    return codes;
  }

  Scratch scratch;
  std::vector<float> a = std::vector<float>(kColumns), b = std::vector<float>(kRows);
  Tree adapter, base, merged;
};

TEST_F(Merges, AModelThatWasSavedIntoItsAdaptersFolderFails) {
  merge_in(DType::kF32);
  ASSERT_EQ(check().status(), Status::kPass);
  write_safetensors(merged, scratch / "adapter/model.safetensors");
  scratch.write("adapter/config.json", "{}");
  EXPECT_THAT(
      codes_of(check_merge(scratch / "base.safetensors", scratch / "adapter", scratch / "adapter", {})),
      ElementsAre("adapter_beside"));
}

TEST_F(Merges, OneLastBitOfOneElementFailsAndNoCauseIsInvented) {
  for (const DType type : {DType::kBF16, DType::kF32}) {
    merge_in(type);
    EXPECT_EQ(check().status(), Status::kPass);
    std::vector<std::byte> bytes = find_tensor(merged, "fc.weight")->bytes();
    bytes[(1400 * kColumns + 7) * size_of(type)] ^= std::byte{1};
    merged["fc.weight"] = Tensor::from_bytes(type, {kRows, kColumns}, bytes);
    const MergeCheck result = check();
    ASSERT_THAT(codes_of(result), ElementsAre("merge_differs"));
    EXPECT_THAT(result.diff.differences[0].text(), HasSubstr("in 1 of 2251500 elements"));
    EXPECT_THAT(result.diff.differences[0].text(), HasSubstr("first at [1400, 7]"));
  }
}

TEST_F(Merges, EveryOtherTensorIsAccountedFor) {
  merge_in(DType::kF32);
  merged["norm.weight"] = Tensor::from_floats({2}, std::array{1.0F, 2.5F});
  EXPECT_THAT(codes_of(check()), ElementsAre("base_differs"));
  merged["head.weight"] = merged.extract("norm.weight").mapped();
  EXPECT_THAT(codes_of(check()), ElementsAre("missing_keys", "extra_keys"));
  EXPECT_EQ(check("", {"norm", "head.*"}).status(), Status::kPass);
  EXPECT_THAT(error_of([&] { check("", {"fc"}); }), HasSubstr("nothing would be proved"));
}

TEST_F(Merges, ALayerLeftOutOfAWideMergeIsNotExcusedByTheNarrowBase) {
  merge_in(DType::kF32);
  base["fc.weight"] = cast(*find_tensor(base, "fc.weight"), DType::kBF16);
  const Tensor one = Tensor::from_floats({1, 1}, std::array{1.0F});
  base["last.fc.weight"] = cast(one, DType::kBF16);
  merged["last.fc.weight"] = adapter["base_model.model.last.fc.lora_A.weight"] = one;
  adapter["base_model.model.last.fc.lora_B.weight"] = Tensor::from_floats({1, 1}, std::array{1e-4F});
  EXPECT_THAT(codes_of(check()), ElementsAre("partly_merged"));
}

TEST_F(Merges, AnOverflowIsNotRounding) {
  merge_in(DType::kF32);
  base["norm.weight"] = Tensor::from_floats({2}, std::array{1.0F, 1e6F});
  merged["norm.weight"] = cast(*find_tensor(base, "norm.weight"), DType::kF16);
  EXPECT_THAT(codes_of(check()), ElementsAre("non_finite"));
}

TEST_F(Merges, AWrongSettingIsRefusedWithItsFileAndKey) {
  for (const auto& [setting, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("r": "1")", "r: expected a whole number, found"},
           {R"("r": 0)", "r: must be between 1 and"},
           {R"("r": 2)", "r: the rank of fc is 2 here, but 1 in its tensors"},
           {R"("lora_alpha": null)", "lora_alpha: expected a number"},
           {R"("lora_alhpa": 4)", "lora_alhpa: unknown setting; did you mean \"lora_alpha\"?"},
           {R"("use_rslora": "false")", "use_rslora: expected true or false"},
           {R"("use_dora": true)", "use_dora: is true, but fc has no lora_magnitude_vector"},
           {R"("alpha_pattern": {"*fc": 1})", "alpha_pattern.*fc: is not a regular expression"},
           {R"("target_modules": "f")", "does not select fc"},
           {R"("modules_to_save": "norm")", "modules_to_save: expected a list"},
           {R"("modules_to_save": ["norm"])", "modules_to_save: covers norm.weight"},
           {R"("peft_type": "ADALORA")", "peft_type: \"ADALORA\" is not supported"},
           {R"("init_lora_weights": "OLoRA")", "\"OLoRA\" changes the base's weights"},
           {R"("trainable_token_indices": [1])",
            "trainable_token_indices: trainable tokens are not supported"},
           {R"("use_something_new": true)", "use_something_new: unknown setting"}}) {
    EXPECT_THAT(refusal(", " + setting), AllOf(HasSubstr("adapter_config.json"), HasSubstr(message)));
  }
  EXPECT_EQ(refusal(R"(, "use_something_new": null)"), "no error");
}

TEST_F(Merges, NoTensorOfTheAdapterIsPassedOver) {
  for (const std::string name : {"fc.lora_E", "fc.lora_A.default.weight", "fc.weight", "prompt.weight"}) {
    adapter["base_model.model." + name] = Tensor::zeros(DType::kF32, {1});
    EXPECT_THAT(refusal(), HasSubstr("adapter_model.safetensors: " + name + ": "));
    adapter.erase("base_model.model." + name);
  }
}

TEST_F(Merges, AQuantisedBaseIsRefusedAndOneOfAnotherShapeFails) {
  base["fc.weight"] = Tensor::zeros(DType::kI8, {kRows, kColumns});
  EXPECT_THAT(refusal(), HasSubstr("fc.weight is I8[1500, 1501], so the model is quantised"));
  base["fc.weight"] = Tensor::zeros(DType::kF32, {4, 5});
  EXPECT_THAT(codes_of(check()), ElementsAre("other_base"));
}

}  // namespace
}  // namespace ckptcheck::peft
