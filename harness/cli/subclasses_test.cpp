#include <gmock/gmock.h>

#include "harness/cli/shell_test.h"
#include "harness/compare/compare.h"
#include "harness/formats/open.h"
#include "harness/formats/safetensors.h"
#include "harness/tree/recode.h"
#include "testing/archive.h"

// The files are those of fixtures/make_subclasses.py, and each *.values.safetensors is its library's own
// answer.
namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Subclasses : public ShellTest {
 protected:
  void SetUp() override {
    ASSERT_EQ(shell("ln -s " + shell_line({source_path("fixtures/subclasses")}) + "/* ."), 0);
  }

  int diff(const std::string& words) { return shell("ckptcheck diff " + words); }
  std::string errors() const { return read_file(scratch / "errors"); }

  // The keys that differ.
  Words differing(const std::string& words) {
    diff(words + " --json");
    Words keys;
    const Value report = parse_json(output, {"output", 1});
    for (const Node& each : Node(report, "output").at("differences").items())
      keys.push_back(each.at("key").text());
    std::ranges::sort(keys);
    return keys;
  }

  void expect_values(const std::string& path, const std::string& prefix, const std::string& truth) const {
    const Tree tree = open_tree(scratch / path);
    for (const auto& [key, leaf] : open_tree(scratch / truth)) {
      const Tensor* found = find_tensor(tree, prefix + key);
      ASSERT_NE(found, nullptr) << path << " " << key;
      EXPECT_TRUE(same_bits(*found, std::get<Tensor>(leaf))) << path << " " << key;
    }
  }
};

TEST_F(Subclasses, TorchaosTensorsHaveTheBitsThatItDequantisesThemTo) {
  expect_values("torchao.pt", "", "torchao.values.safetensors");
  expect_values("affine.pt", "", "affine.values.safetensors");
}

TEST_F(Subclasses, AnyRangeOfTheBytesOfADequantisedTensorCanBeRead) {
  const Tree tree = open_tree(scratch / "torchao.pt");
  for (const auto& [key, leaf] : open_tree(scratch / "torchao.values.safetensors")) {
    const std::vector<std::byte> truth = std::get<Tensor>(leaf).bytes();
    for (const std::size_t offset : {3, 6, 37, 68}) {
      std::vector<std::byte> part(101);
      find_tensor(tree, key)->read(offset, part);
      EXPECT_TRUE(std::ranges::equal(part, std::span(truth).subspan(offset, part.size()))) << key;
    }
  }
}

TEST_F(Subclasses, InspectShowsOneTensorWithItsLogicalTypeAndShape) {
  EXPECT_EQ(shell("ckptcheck inspect torchao.pt"), 0);
  EXPECT_THAT(output,
              AllOf(ContainsRegex("nf4 +BF16.4, 32."), HasSubstr("10 tensors"), Not(HasSubstr("qdata"))));
  EXPECT_EQ(shell("ckptcheck inspect mx.pt --json --sha256 --verify"), 0);
  EXPECT_EQ(json("tensors/0/key") + json("tensors/0/dtype") + json("tensors/0/shape/1"), "fc.weightF3232");
  EXPECT_THAT(json("tensors/0/class"), HasSubstr("MXTensor"));
  EXPECT_EQ(json("tensors/0/stored/tensors/0/key"), "fc.weight/__stored__/qdata");
}

TEST_F(Subclasses, ADistributedCheckpointOfSubclassesHasTheirValuesWhateverItsRanks) {
  EXPECT_EQ(shell("ckptcheck inspect torchao_dcp --verify"), 0) << output;
  EXPECT_EQ(diff("torchao_dcp torchao.pt --subtree 8bit"), 0) << output;
  EXPECT_EQ(diff("torchao_dcp torchao.values.safetensors --subtree wrapped"), 0) << output;
  EXPECT_EQ(diff("moments_1rank moments_4rank"), 0) << output;
  EXPECT_EQ(diff("moments_4rank torchao.pt --subtree 8bit"), 0) << output;
  EXPECT_EQ(diff("moments_4rank torchao.changed.pt --subtree 8bit"), 1);
}

TEST_F(Subclasses, AChangedCodeOrScaleIsOneDifferenceAndSoIsOneThatTheValuesHide) {
  EXPECT_EQ(differing("torchao.pt torchao.changed.pt"), (Words{"8bit/__stored__/qmap", "int8", "int8_bf16"}));
  EXPECT_EQ(differing("torchao.pt torchao.changed.pt --atol 0.01"), (Words{"int8", "int8_bf16"}));
  EXPECT_EQ(shell("ckptcheck classify torchao.pt torchao.changed.pt"), 0) << output;
  EXPECT_EQ(shell("ckptcheck classify torchao.pt torchao.changed.pt --values"), 1);
  EXPECT_THAT(output, HasSubstr("and 2 more keys"));
}

TEST_F(Subclasses, AScaleOfTheInputsIsADifferenceUnderAnyTolerance) {
  for (const char* other : {"torchao.pt", "torchao.source.pt"})
    EXPECT_EQ(differing(fmt::format("{} torchao.smoothed.pt --atol 9", other)),
              Words{"int8/__stored__/act_pre_scale"});
  EXPECT_EQ(shell("ckptcheck classify torchao.pt torchao.smoothed.pt --values --atol 9"), 1);
}

TEST_F(Subclasses, AToleranceComparesAQuantisedTensorWithItsFloatSource) {
  for (const char* sides : {"torchao.source.pt torchao.pt", "packed.pt packed.source.pt"}) {
    EXPECT_EQ(diff(sides), 1);
    EXPECT_EQ(diff(fmt::format("{} --atol 0.2", sides)), 0) << output;
    EXPECT_EQ(diff(fmt::format("{} --atol 1e-4", sides)), 1);
  }
  for (const char* sides : {"packed.values.safetensors packed.pt", "bnb.values.safetensors bnb.safetensors"})
    EXPECT_EQ(diff(fmt::format("{} --rtol 1e-6", sides)), 0) << output;
  EXPECT_EQ(differing("packed.source.pt packed.changed.pt --atol 0.02"), Words{"0.weight"});
}

TEST_F(Subclasses, OneThatWeCannotDecodeIsComparedByItsPartsAndNeverWithAFloat) {
  EXPECT_EQ(differing("mx.pt mx.changed.pt --atol 9"), Words{"fc.weight/__stored__/scale"});
  EXPECT_EQ(json("differences/0/component"), "weights");
  EXPECT_EQ(diff("mx.source.pt mx.pt --atol 9"), 2);
  EXPECT_THAT(errors(), AllOf(HasSubstr("fc.weight"), HasSubstr("MXTensor")));
  EXPECT_EQ(shell("ckptcheck classify mx.source.pt mx.pt && ckptcheck classify mx.pt mx.pt --values"), 0)
      << output;
  for (const char* sides : {"mx.changed.pt mx.pt", "mx.source.pt mx.pt", "mx.pt mx.source.pt"})
    EXPECT_EQ(shell(fmt::format("ckptcheck classify {} --values --atol 9", sides)), 1) << sides;
}

TEST_F(Subclasses, TheSummaryNeverCallsTheWeightsTheSameIfOneDiffers) {
  EXPECT_EQ(diff("packed.pt packed.changed.pt"), 1);
  EXPECT_THAT(output, ContainsRegex("weights +1 of"));
  const Tensor one = Tensor::from_floats({1}, std::vector{1.0F});
  for (const auto& [key, tensor] : std::map<std::string, Tensor>{{"fc.qweight", cast(one, DType::kI32)},
                                                                 {"fc.codes", cast(one, DType::kU8)},
                                                                 {"alpha", one},
                                                                 {"lr_scale", one},
                                                                 {"grad_proj.weight", one},
                                                                 {"layer.ema.weight", one}}) {
    write_safetensors({{"fc.weight", one}, {key, tensor}}, scratch / "a");
    write_safetensors({{"fc.weight", one}, {key, Tensor::zeros(tensor.dtype, tensor.shape)}}, scratch / "b");
    EXPECT_EQ(diff("a b"), 1);
    EXPECT_THAT(output, Not(ContainsRegex("weights +same"))) << key;
    fs::remove(scratch / "a");
    fs::remove(scratch / "b");
  }
}

TEST_F(Subclasses, AWholeDTensorOrShardedTensorIsATensor) {
  for (const char* key : {"grid", "strided"})
    EXPECT_EQ(diff(fmt::format("whole.safetensors ranks_1/*.pt --subtree {}", key)), 0) << output;
}

TEST_F(Subclasses, EqualElementsDifferIfTheirPlacementMeansSomethingElse) {
  EXPECT_EQ(differing("ones.shard0.pt ones.shard1.pt"), Words{"w/__shard__"});
  EXPECT_EQ(json("differences/0/b/value"), "[2:4] of [8]");
  EXPECT_EQ(differing("ones.replicated0.pt ones.partial0.pt"), Words{"w/__shard__"});
  EXPECT_THAT(json("differences/0/b/value"), HasSubstr("partial sum"));
  EXPECT_EQ(shell("ckptcheck classify ones.shard0.pt ones.shard0.pt --values"), 0) << output;
  EXPECT_EQ(shell("ckptcheck classify ones.shard0.pt ones.shard1.pt --values"), 1);
  EXPECT_EQ(shell("ckptcheck classify ones.partial0.pt ones.replicated0.pt --values"), 1);
}

TEST_F(Subclasses, ConsolidateJoinsTheFilesOfTheRanks) {
  EXPECT_EQ(diff("ranks_1/*.pt ranks_4 --consolidate --subtree-b model.pt"), 0) << output << errors();
  shell("cp -rL ranks_4 c && rm c/*rank_3.pt");
  EXPECT_EQ(shell("ckptcheck inspect c --consolidate"), 2);
  EXPECT_THAT(errors(), HasSubstr("grid: no chunk holds element [3, 4]"));
}

TEST_F(Subclasses, TorchtitansRankFilesAreReassembled) {
  for (const char* path : {"titan_1rank", "titan_4rank", "titan_safetensors"}) {
    expect_values(path, "model/", "whole.safetensors");
    EXPECT_EQ(shell(fmt::format("ckptcheck inspect --verify {}", path)), 0) << output;
  }
  // The last rank saved another seed than the others.
  EXPECT_EQ(differing("titan_1rank titan_4rank"), Words{"train_state/__rank_3__/seed"});
}

TEST_F(Subclasses, TorchtitansMissingFilesAndDivergedReplicasAreNamed) {
  for (const char* file : {"model_3.pt", "train_state_3.pt"}) {
    EXPECT_EQ(
        shell(fmt::format("rm -rf c; cp -rL titan_4rank c; rm c/{}; ckptcheck inspect --verify c", file)), 2);
    EXPECT_THAT(errors(), HasSubstr(fmt::format("c/{}: the shard is missing", file)));
  }
  shell("rm -r c; cp -rL titan_safetensors c");
  Tree replica = read_safetensors(scratch / "titan_safetensors/weights-2.safetensors");
  replica["rows"] = Tensor::zeros(DType::kF32, find_tensor(replica, "rows")->shape);
  fs::remove(scratch / "c/weights-2.safetensors");
  write_safetensors(replica, scratch / "c/weights-2.safetensors");
  EXPECT_EQ(diff("titan_safetensors c"), 2);
  EXPECT_THAT(errors(), HasSubstr("weights-2.safetensors: rows: differs from its replica"));
}

TEST_F(Subclasses, ExportsOfOneModelFromOneRankAndFromFourAreEqual) {
  expect_values("export_4rank", "sharded/", "whole.safetensors");
  EXPECT_EQ(diff("export_1rank export_4rank"), 0) << output;
  EXPECT_EQ(diff("export_4rank whole.safetensors"), 0) << output;
  EXPECT_EQ(diff("export_4rank/sharded whole.safetensors"), 0) << output;
  EXPECT_EQ(shell("ckptcheck inspect --verify export_4rank"), 0) << output;
  shell("cp -rL export_4rank c && rm c/sharded/shard-00002*");
  EXPECT_EQ(shell("ckptcheck inspect c"), 0);
  EXPECT_EQ(shell("ckptcheck inspect c/sharded"), 2);
}

TEST_F(Subclasses, ConfigsAndNamespacesAreTheSettingsThatTheyHold) {
  EXPECT_TRUE(compare(open_tree(scratch / "settings.pt"), open_tree(scratch / "settings.plain.pt")).empty());
  EXPECT_THAT(differing("settings.pt settings.plain.pt"),
              AllOf(testing::Contains("args/__type__"), testing::Each(testing::EndsWith("/__type__"))));
}

TEST_F(Subclasses, ABranchOfAConfigKeepsTheParentThatItsInterpolationsRead) {
  EXPECT_EQ(differing("settings.branch.pt settings.branch.changed.pt"), Words{"__parent__/lr"});
}

TEST_F(Subclasses, GgmlsTwoBitTypeHasFourLevelsFromMinusOne) {
  // One tensor "w" of 64 values, of type 42, with a scale of 0.5 and the codes 0, 1, 2, 3 from the lowest
  // bits up.
  std::string file = "GGUF" + packed(3U, 1UL, 0UL, 1UL) + "w" + packed(1U, 64UL, 42U, 0UL);
  file.resize(64);
  scratch.write("w.gguf", file + packed(std::uint16_t{0x3800}) + std::string(16, '\xE4'));
  std::vector<float> values;
  for (int i = 0; i < 16; ++i) values.insert(values.end(), {-0.5F, 0, 0.5F, 1});
  write_safetensors({{"w", Tensor::from_floats({64}, values)}}, scratch / "w.safetensors");
  EXPECT_EQ(diff("w.safetensors w.gguf --atol 0"), 0) << output << errors();
  EXPECT_EQ(diff("w.safetensors w.gguf"), 1);
}

}  // namespace
}  // namespace ckptcheck
