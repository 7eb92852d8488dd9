#include "harness/classify/state_dict.h"

#include <gmock/gmock.h>

#include <set>

#include "harness/classify/derive.h"
#include "harness/formats/open.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::IsEmpty;

class StateDicts : public testing::Test {
 protected:
  static Tree side(const std::string& key) {
    return tree_to_classify(open_branch(source_path("fixtures/pairs/loads.pt"), key));
  }

  // The status, and then the code of each finding.
  std::string judge(const Tree& source, const Tree& target, const std::string& rules = "",
                    const DeriveOptions& options = {.strict = true}) {
    result = classify_trees(source, target, read_rules_file(scratch.write("rules.toml", rules)), options);
    Words words{std::string(result.status_name())};
    for (const Finding& finding : result.findings) words.push_back(finding.code);
    return join(words, " ");
  }

  std::string load(const std::string& name, const std::string& rules = "") {
    return judge(side(name + "/source"), side(name + "/target"), rules);
  }

  Scratch scratch;
  Classification result;
};

TEST_F(StateDicts, ALoadPassesExactlyIfPyTorchTakesIt) {
  std::set<std::string> names;
  for (const std::string& key : keys_of(open_tree(source_path("fixtures/pairs/loads.pt"))))
    names.insert(key.substr(0, key.find('/')));
  EXPECT_EQ(names.size(), 25);
  for (const std::string& name : names)
    EXPECT_EQ(load(name).substr(0, 4), name.starts_with("taken") ? "PASS" : "FAIL") << name;
}

TEST_F(StateDicts, ASourceWithoutValuesIsNotLoadedEvenThroughATransform) {
  const std::string refusal = "FAIL no_values incomplete_coverage";
  EXPECT_EQ(load("refused_meta"), refusal);
  EXPECT_EQ(to_value(result).find("loaded")->show(), "0");
  EXPECT_THAT(result.suggested_rules, IsEmpty());
  EXPECT_EQ(load("refused_meta",
                 "[[transforms]]\nsource = 'weight'\ntarget = 'weight'\noperations = ['transpose']"),
            refusal);
  EXPECT_EQ(load("refused_meta", "training_only = ['*']\ninference_only = ['*']"), "PASS");
  EXPECT_EQ(judge(open_tree(source_path("fixtures/pairs/skip_data.pt")), side("refused_meta/target")),
            refusal);
}

TEST_F(StateDicts, RulesExcuseExtraStateByItsKeyOrByTheTensorsInIt) {
  for (const char* glob : {"_extra_state", "_extra_state/scale", "*/scale"}) {
    EXPECT_EQ(load("refused_missing_dict", fmt::format("training_only = ['{}']", glob)), "PASS") << glob;
    EXPECT_EQ(load("refused_unexpected_dict", fmt::format("inference_only = ['{}']", glob)), "PASS") << glob;
  }
  EXPECT_EQ(load("refused_stray_entry", "inference_only = ['epoch']"), "PASS");
}

TEST_F(StateDicts, ExtraStateIsRenamedWithItsModuleAndNoOperationTouchesIt) {
  const Tensor wide = Tensor::zeros(DType::kF32, {2});
  const Tree source{{"old.w", Tensor::zeros(DType::kBF16, {2})}, {"old._extra_state/calls", Value(3)}};
  const std::string rules =
      "[[transforms]]\nsource = '^old'\ntarget = 'new'\noperations = [{op = 'cast', to = 'F32'}]";
  const auto with_calls = [&](const char* key, int calls) {
    return judge(source, {{"new.w", wide}, {key, Value(calls)}}, rules, {.values = true});
  };
  EXPECT_EQ(with_calls("new._extra_state/calls", 3), "PASS");
  EXPECT_EQ(with_calls("new._extra_state.calls", 3), "PASS");
  EXPECT_EQ(with_calls("new._extra_state/calls", 4), "FAIL values_differ");
}

TEST_F(StateDicts, ATransformCanTakeATensorOutOfExtraState) {
  const Tensor scale = Tensor::zeros(DType::kF32, {2});
  EXPECT_EQ(judge({{"l._extra_state/scale", scale}}, {{"l.scale", scale}},
                  "[[transforms]]\nsource = '_extra_state/scale'\ntarget = 'scale'"),
            "PASS");
}

TEST_F(StateDicts, WhatFromPretrainedDoesNotReadIsLeftOut) {
  const Tensor weight = Tensor::from_floats({2}, std::vector<float>{1, 2});
  Tree folder{{"model.safetensors/w", weight},
              {"checkpoint-2/model.safetensors/w", weight},
              {"original/consolidated.00.pth/v", weight}};
  EXPECT_EQ(judge(folder, {{"w", weight}}), "FAIL incomplete_coverage");
  folder.emplace("config.json/transformers_version", Value("5.0.0"));
  EXPECT_EQ(judge(folder, {{"w", weight}}), "PASS");
}

}  // namespace
}  // namespace ckptcheck
