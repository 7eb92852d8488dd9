#include <gmock/gmock.h>

#include "harness/cli/verify_test.h"

// Which of a folder's files hold its weights, as its library's loader decides.
namespace ckptcheck {
namespace {

using testing::HasSubstr;

using FolderWeights = Verify;

TEST_F(FolderWeights, AStaleFileBesideNewerShardsIsWhatEveryCommandTakes) {
  Tree larger = model(5);
  larger.emplace("fc2.weight", floats({1}, {1}));
  save_shards("d/model.safetensors.index.json", "model-00001-of-00001.safetensors", larger);
  shell("cp -r d sharded");
  save("d/model.safetensors");
  save("old/model.safetensors");
  save("new/model.safetensors", larger);
  EXPECT_EQ(shell("ckptcheck classify d new"), 1);
  EXPECT_EQ(shell("ckptcheck classify d old --values"), 0);
  EXPECT_EQ(shell("ckptcheck diff d sharded"), 1);
  EXPECT_THAT(output, HasSubstr("1 -> 5"));
  EXPECT_EQ(verdict(), "FAIL stale_weights");
  save("d/model.safetensors", larger);
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(FolderWeights, AreTakenInTheOrderOfEachLibrarysLoader) {
  save("right.safetensors");
  for (const Words& order : std::vector<Words>{
           {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
            "pytorch_model.bin.index.json", "model.fp16.safetensors", "model.safetensors.index.fp16.json"},
           {"diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
            "diffusion_pytorch_model.bin"},
           {"adapter_model.safetensors", "adapter_model.bin"}}) {
    for (std::size_t first = 0; first < order.size(); ++first) {
      fs::remove_all(scratch / "d");
      for (std::size_t i = first; i < order.size(); ++i) {
        const Tree tensors = model(i == first ? 1 : 7);
        if (order[i].ends_with(".json")) {
          save_shards("d/" + order[i], fmt::format("{}.safetensors", i), tensors);
        } else {
          save("d/" + order[i], tensors);
        }
      }
      EXPECT_EQ(shell("ckptcheck classify d right.safetensors --values"), 0) << order[first] << output;
    }
  }
}

TEST_F(FolderWeights, FollowTheConfigsThatTheLoaderReads) {
  save("right.safetensors");
  save("d/model.safetensors", model(7));
  save("d/adapter_model.safetensors");
  scratch.write("d/adapter_config.json", "{\"r\": 8}");
  EXPECT_EQ(shell("ckptcheck classify d right.safetensors --values"), 0) << output;
  shell("rm d/adapter_config.json; mv d/adapter_model.safetensors d/chosen.safetensors");
  scratch.write("d/config.json", R"({"model_type": "x", "transformers_weights": "chosen.safetensors"})");
  EXPECT_EQ(shell("ckptcheck classify d right.safetensors --values"), 0) << output;
  fs::remove(scratch / "d/chosen.safetensors");
  EXPECT_EQ(shell("ckptcheck classify d right.safetensors"), 2);
}

TEST_F(FolderWeights, AnIndexMayLackItsShardsOnlyIfTheLoaderPassesOverIt) {
  const std::string index = R"({"weight_map": {"fc.weight": "gone.bin"}})";
  save("d/model.safetensors");
  scratch.write("d/pytorch_model.bin.index.json", index);
  EXPECT_EQ(verdict(), "PASS");
  save("e/diffusion_pytorch_model.safetensors");
  scratch.write("e/diffusion_pytorch_model.safetensors.index.json", index);
  EXPECT_THAT(verdict("e"), HasSubstr("gone.bin: the shard is missing"));
}

TEST_F(FolderWeights, ANewerFileInTheFormatThatIsPassedOverIsInconclusive) {
  save("d/model.safetensors");
  save("d/pytorch_model.bin");
  shell("touch -d yesterday d/model.safetensors");
  EXPECT_EQ(verdict(), "PASS");
  save("d/pytorch_model.bin", model(7));
  EXPECT_EQ(verdict(), "INCONCLUSIVE stale_weights");
  save("d/model.safetensors");
  shell("touch -d yesterday d/pytorch_model.bin");
  EXPECT_EQ(verdict(), "PASS");
}

}  // namespace
}  // namespace ckptcheck
