#include "harness/cli/verify_test.h"

#include <gmock/gmock.h>

#include <cmath>

namespace ckptcheck {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using testing::StartsWith;

constexpr float kInf = INFINITY;

TEST_F(Verify, ACheckpointWithNoTensorsFails) {
  scratch.write("empty.pt", "\x80\2}.");
  scratch.write("d/state.json", R"({"step": 3})");
  save("none.safetensors", {});
  save("hollow.pt", {{"w", Tensor::zeros(DType::kF32, {0})}});
  for (const char* path : {"empty.pt", "d", "none.safetensors", "hollow.pt"})
    EXPECT_EQ(verdict(path), "FAIL no_tensors") << path;
  shell("ckptcheck inspect --verify empty.pt");
  EXPECT_THAT(output, HasSubstr("FAIL a part is missing"));
}

TEST_F(Verify, AModelFolderWithoutItsWeightsFails) {
  for (const auto& [sample, line] : std::vector<std::pair<std::string, std::string>>{
           {"hf_trainer", "rm model.safetensors"},
           {"hf_trainer", "rm *.safetensors *.pt *.pth *.bin trainer_state.json"},
           {"hf_trainer", "rm *.safetensors *.json *.bin"},
           {"peft_lora", "rm adapter_model.safetensors"},
           {"peft_lora", "mv adapter_model.safetensors model.safetensors"},
           {"accelerate_state", "rm model.safetensors"},
           {"accelerate_state", "mv model.safetensors model_1.safetensors"},
           {"hf_trainer", "cp -r ../s/hf_trainer/ckpt checkpoint-9; rm checkpoint-9/model.safetensors"},
           {"hf_trainer", "mkdir checkpoint-9"},
           {"hf_trainer", "mkdir step_9; cp optimizer.pt step_9"}})
    EXPECT_EQ(verdict_after(sample, line), "FAIL no_weights") << sample << ": " << line;
  EXPECT_EQ(verdict_after("hf_trainer", "mv model.safetensors value_head.safetensors"),
            "INCONCLUSIVE no_weights");
  EXPECT_EQ(verdict_after("hf_trainer", "mv model.safetensors model.safetensors.tmp"),
            "INCONCLUSIVE no_weights");
  EXPECT_EQ(verdict_after("hf_trainer", "rm trainer_state.json"), "FAIL unfinished_save");
}

TEST_F(Verify, AnEmaDoesNotMakeUpForTheModelThatTheOtherFoldersOfASeriesHave) {
  for (const char* file : {"d/step_4/model.pt", "d/step_4/ema.pt", "d/step_5/ema.pt"}) save(file);
  ASSERT_EQ(shell("for n in 4 5; do cp s/hf_trainer/ckpt/optimizer.pt d/step_$n; done"), 0);
  EXPECT_EQ(verdict(), "FAIL no_weights");
  EXPECT_THAT(output, HasSubstr("step_5 has training state, but no model like step_4/model.pt"));
  ASSERT_EQ(shell("rm d/step_5/optimizer.pt"), 0);
  EXPECT_EQ(verdict(), "PASS") << "an export of the EMA alone";
}

TEST_F(Verify, ASaveThatLacksWhatItsResumeNeedsIsUnfinished) {
  const std::string killed =
      "mkdir ../c; cp * ../c; mv ../c checkpoint-3; cp -r checkpoint-3 checkpoint-6; cd checkpoint-6; "
      "rm optimizer.pt scheduler.pt rng_state.pth ";
  for (const char* more : {"", "trainer_state.json", "trainer_state.json training_args.bin"}) {
    EXPECT_EQ(verdict_after("hf_trainer", killed + more), "FAIL unfinished_save") << more;
    EXPECT_EQ(verdict("d/checkpoint-6/"), "FAIL unfinished_save") << more;
    EXPECT_EQ(verdict("d/checkpoint-3"), "PASS");
  }
  for (const auto& [sample, line] : std::vector<std::pair<std::string, std::string>>{
           {"hf_trainer", "rm optimizer.pt"},
           {"hf_trainer", "rm scheduler.pt"},
           {"hf_trainer", "rm rng_state.pth"},
           {"accelerate_state", "mv optimizer.bin optimizer_1.bin"},
           {"accelerate_state", "cp model.safetensors model_2.safetensors"},
           {"peft_lora", "rm adapter_config.json"}})
    EXPECT_EQ(verdict_after(sample, line), "FAIL unfinished_save") << sample << ": " << line;
}

TEST_F(Verify, WeightsThatFromPretrainedWouldNotFindFail) {
  scratch.write("d/config.json", R"({"model_type": "llama"})");
  for (const char* key : {"_orig_mod.fc.weight", "model/fc.weight", "_flat_param", "fc.weight"}) {
    save("d/pytorch_model.bin", {{key, floats({2}, {1, 2})}});
    EXPECT_EQ(verdict(), key == "fc.weight"s ? "PASS" : "FAIL no_weights") << key;
  }
}

TEST_F(Verify, AWrappersNameInAnyKeyOfAModelOrAnAdapterFails) {
  const Tensor weight = floats({2}, {1, 2});
  scratch.write("d/config.json", R"({"model_type": "llama"})");
  for (const char* key : {"module.head.weight", "layers.0._orig_mod.fc.weight",
                          "layers.0._checkpoint_wrapped_module.w", "layers.0.module.weight"}) {
    save("d/model.safetensors", {{key, weight}, {"norm.weight", weight}});
    EXPECT_EQ(verdict(), key == "layers.0.module.weight"s ? "PASS" : "FAIL no_weights") << key;
  }
  save("d/model.safetensors", {{"base_model.model.fc.weight", weight}});
  EXPECT_EQ(verdict(), "FAIL no_weights");

  scratch.write("a/adapter_config.json", R"({"peft_type": "LORA"})");
  for (const char* rest : {"_orig_mod.fc.lora_A.weight", "fc.lora_A.default.weight", "fc.lora_A.weight"}) {
    save("a/adapter_model.safetensors", {{"base_model.model."s + rest, weight}});
    EXPECT_EQ(verdict("a"), rest == "fc.lora_A.weight"s ? "PASS" : "FAIL no_weights") << rest;
  }
}

TEST_F(Verify, ACopyOfTrainersCheckpointThatWasCutOffDoesNotPass) {
  ASSERT_EQ(shell("cp -r s/hf_trainer/ckpt checkpoint-2"), 0);
  for (const auto& [file, expected] :
       std::vector<std::pair<std::string, std::string>>{{"training_args.bin", "PASS"},
                                                        {"trainer_state.json", "FAIL unfinished_save"},
                                                        {"scheduler.pt", "FAIL unfinished_save"},
                                                        {"rng_state.pth", "INCONCLUSIVE unfinished_save"}}) {
    ASSERT_TRUE(fs::remove(scratch / "checkpoint-2" / file));
    EXPECT_EQ(verdict("checkpoint-2"), expected) << file;
  }
}

TEST_F(Verify, OnlyTheConfigOfALibraryNeedsWeightsBesideItAndIsNeededByThem) {
  scratch.write("d/config.json", R"({"model_type": "mlp"})");
  save("d/checkpoints/last.pt");
  EXPECT_EQ(verdict(), "PASS");
  save("m/model.safetensors");
  scratch.write("m/generation_config.json", R"({"transformers_version": "5.0.0"})");
  EXPECT_EQ(verdict("m"), "FAIL unfinished_save");
}

TEST_F(Verify, ANanInAPickleIsHarmlessOnlyAsAScoreOrASetting) {
  const std::string nan("G\x7f\xf8\0\0\0\0\0\0", 9);
  for (const char* key : {"b", "val_loss"}) {
    save_with("d/best_model.pt", pickled(key) + "(" + nan + "l");
    EXPECT_EQ(verdict(), key == "b"s ? "INCONCLUSIVE not_finite" : "PASS") << key;
  }
}

TEST_F(Verify, AStepOfATotalIsNoShardAndATrackersLinkMayBeBroken) {
  EXPECT_EQ(verdict_of_files({"step-01000-of-20000.pt"}), "PASS");
  ASSERT_EQ(shell("mkdir -p d/wandb/files && ln -s ../../gone.pt d/wandb/files/gone.pt"), 0);
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(Verify, LogsAndOtherCheckpointsDoNotMakeUpForTheWeights) {
  const Tree moments{{"optimizer/state/0/exp_avg", floats({2}, {1, 2})}};
  const auto with = [&](const char* key) {
    Tree tensors = moments;
    tensors.emplace(key, floats({2}, {1, 2}));
    return tensors;
  };
  for (const char* key : {"train_losses", "hyper_parameters/class_weights", "sample_indices"}) {
    save("a.pt", with(key));
    EXPECT_EQ(verdict("a.pt"), "FAIL no_weights") << key;
  }
  for (const auto& [whole, half] : {std::pair{"best.pt", "last.pt"}, {"100/a.pt", "200/a.pt"}}) {
    fs::remove_all(scratch / "d");
    save("d/"s + whole, with("model/fc.weight"));
    EXPECT_EQ(verdict(), "PASS");
    save("d/"s + half, moments);
    EXPECT_EQ(verdict(), "FAIL no_weights") << half;
  }
  EXPECT_EQ(verdict_of_files({"opt.125m.pt"}), "PASS");
}

TEST_F(Verify, WeightsPassWhereverTheirLoaderLooksForThem) {
  for (const char* line :
       {"rm optimizer.pt scheduler.pt rng_state.pth", "mv model.safetensors model.fp16.safetensors",
        "mv model.safetensors pytorch_model_fsdp.bin",
        "rm model.safetensors; cp -r ../s/dcp_2rank/ckpt pytorch_model_fsdp_0",
        "rm model.safetensors config.json; cp -r ../s/peft_lora/ckpt second",
        "mkdir ../c; mv * ../c; mv ../c checkpoint-3; cp checkpoint-3/trainer_state.json .; mkdir runs",
        "rm train*; mv model.safetensors model_rank_0.pt; mkdir huggingface; mv config.json huggingface"})
    EXPECT_EQ(verdict_after("hf_trainer", line), "PASS") << line;
  EXPECT_EQ(verdict("s/hf_trainer/ckpt/optimizer.pt"), "PASS");
  EXPECT_EQ(verdict("s/hf_trainer/ckpt --subtree optimizer.pt"), "PASS");
  EXPECT_EQ(verdict_of_files({"iter_0000005/mp_rank_00/model_optim_rng.pt"}), "PASS");
}

TEST_F(Verify, WeightsThatWereNotGatheredFail) {
  Tree tensors = model();
  tensors.emplace("head.weight", Tensor::zeros(DType::kF32, {0}));
  save("d/model.safetensors", tensors);
  EXPECT_EQ(verdict(), "FAIL no_weights");
  save("a.pt", tensors);
  EXPECT_EQ(verdict("a.pt"), "FAIL no_weights");
  save("a.pt", {{"optimizer/state/0/exp_avg", floats({2}, {1, 2})}, {"loss", floats({}, {1})}});
  EXPECT_EQ(verdict("a.pt"), "FAIL no_weights");
}

TEST_F(Verify, OtherTensorsDoNotMakeUpForAnEmptyOrUnreadModel) {
  save_with("a.pt", pickled("state_dict") + "}");
  EXPECT_EQ(verdict("a.pt"), "FAIL no_weights");
  save("d/best.pt");
  scratch.write("d/last.pt", "\x80\2}.");
  EXPECT_EQ(verdict(), "FAIL no_weights");
  save_with("d/last.pt", pickled("model") + "B" + packed(std::uint32_t{300}) + std::string(300, '\xff'));
  EXPECT_EQ(verdict(), "INCONCLUSIVE unread_format");
  EXPECT_EQ(verdict("d/last.pt"), "INCONCLUSIVE unread_format");
}

TEST_F(Verify, APipelineNeedsEveryPartThatItLists) {
  scratch.write("d/model_index.json", R"({"_class_name": "P", "unet": ["diffusers", "UNet2DModel"],
      "vae": ["diffusers", "AutoencoderKL"], "scheduler": ["diffusers", "DDPMScheduler"], "safety": [null, null]})");
  scratch.write("d/scheduler/scheduler_config.json", R"({"_class_name": "DDPMScheduler"})");
  save("d/unet/diffusion_pytorch_model.safetensors");
  EXPECT_EQ(verdict(), "FAIL no_weights");
  scratch.write("d/vae/config.json", R"({"_class_name": "AutoencoderKL"})");
  EXPECT_EQ(verdict(), "FAIL no_weights");
  save("d/vae/diffusion_pytorch_model.bin");
  EXPECT_EQ(verdict(), "PASS");
  fs::remove_all(scratch / "d/scheduler");
  EXPECT_EQ(verdict(), "FAIL unfinished_save");
}

TEST_F(Verify, AWeightsFileThatWasNotReadIsInconclusiveAndAnEmptyOneIsAnError) {
  for (const auto& [name, content] :
       std::vector<std::pair<std::string, std::string>>{{"model.pt.gz", "\x1f\x8b\x08 half"},
                                                        {"model.tflite", "0123TFL3"},
                                                        {"model.h5", "\x89H"},
                                                        {"model.flax", "\x81\xa1"},
                                                        {"net.pdparams", "?"},
                                                        {"checkpoint_100", "\x83\1\2"},
                                                        {"blob", std::string(1 << 20, '\1')}}) {
    fs::remove_all(scratch / "d");
    scratch.write("d/" + name, content);
    EXPECT_EQ(verdict(), "INCONCLUSIVE unread_format") << name;
    save("d/ema.pt");
    EXPECT_EQ(verdict(), "INCONCLUSIVE unread_format") << name;
  }
  for (const char* name : {"flax_model.msgpack", "model.keras", "model.pt.zst", "model.onnx"}) {
    fs::remove_all(scratch / "d");
    scratch.write("d/"s + name, "");
    EXPECT_THAT(verdict(), testing::AllOf(StartsWith("ERROR"), HasSubstr(name + ": the file is empty"s)));
  }
}

TEST_F(Verify, LogsAndTokenizersBesideTheWeightsAreNoUnreadWeights) {
  save("d/model.safetensors");
  for (const char* name : {"train.log.gz", "code.tar.gz"}) scratch.write("d/"s + name, "\x1f\x8b\x08");
  for (const char* name :
       {"tokenizer.model", "runs/events.out.tfevents.1.host", "model.png", "model.pt.sha256"})
    scratch.write("d/"s + name, "\1\2");
  scratch.write("d/_SUCCESS", "");
  scratch.write("d/checkpoint", "model_checkpoint_path: x\n");
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(Verify, ShardsWithoutTheirIndexDoNotPass) {
  EXPECT_EQ(verdict_after("hf_sharded_safetensors", "rm *.index.json"), "FAIL no_index");
  EXPECT_EQ(verdict_after("hf_sharded_bin", "rm *.index.json config.json"), "FAIL no_index");
  EXPECT_EQ(verdict_of_files({"model.safetensors", "model-00001-of-00001.safetensors"}),
            "INCONCLUSIVE no_index");
  EXPECT_EQ(verdict_of_files({"model.safetensors", "sharded/shard-00001-model-00001-of-00001.safetensors"}),
            "PASS");
}

TEST_F(Verify, AGapInTheRanksIsAMissingShard) {
  for (const auto& [names, missing] : std::vector<std::pair<Words, std::string>>{
           {{"model_world_size_4_rank_0.pt", "model_world_size_4_rank_1.pt", "model_world_size_4_rank_3.pt"},
            "model_world_size_4_rank_2.pt"},
           {{"model_world_size_2_rank_0.pt"}, "model_world_size_2_rank_1.pt"},
           {{"rank1.pt", "rank2.pt"}, "rank0.pt"},
           {{"mp_rank_00/a.pt", "mp_rank_02/a.pt"}, "mp_rank_01"},
           {{"mp_rank_00_000/a.pt", "mp_rank_00_002/a.pt"}, "mp_rank_00_001"},
           {{"consolidated.00.pth", "consolidated.02.pth"}, "consolidated.01.pth"},
           {{"model.pt", "rng_state_0.pth", "rng_state_2.pth"}, "rng_state_1.pth"},
           {{"part-1-of-3.pt", "part-2-of-3.pt"}, "part-3-of-3.pt"},
           {{"a_rank0.pt", "a_rank1.pt", "b_rank0.pt", "b_rank1.pt", "b_rank2.pt"}, "a_rank2.pt"}})
    EXPECT_THAT(verdict_of_files(names), StartsWith("ERROR d/" + missing + ": the shard is missing"));
  for (const Words& names : std::vector<Words>{{"lora_rank_1.pt", "lora_rank_3.pt"},
                                               {"rank8/a.pt", "rank16/a.pt"},
                                               {"model_5.pt", "model_9.pt"},
                                               {"epoch_3_of_10.pt"},
                                               {"model_fold_2_of_5.pt"},
                                               {"model.pt", "rng_state_1000.pth"},
                                               {"best_rank1.pt", "best_rank2.pt"},
                                               {"shard_1.pt", "shard_2.pt"},
                                               {"a_rank0.pt", "b_rank0.pt", "b_rank1.pt", "b_rank2.pt"}})
    EXPECT_EQ(verdict_of_files(names), "PASS") << names[0];
}

TEST_F(Verify, DeepSpeedNeedsTheRanksThatItCountsAndTheFolderThatLatestNames) {
  const std::string states = "d/global_step3/mp_rank_00_model_states.pt";
  const auto partition = [](int rank) {
    return fmt::format("d/global_step3/zero_pp_rank_{}_mp_rank_00_optim_states.pt", rank);
  };
  save_with(states, pickled("dp_world_size") + "K\2" + pickled("ds_config/zero_optimization/stage") + "K\2");
  EXPECT_THAT(verdict(), StartsWith("ERROR " + partition(0)));
  save(partition(0));
  EXPECT_THAT(verdict(), testing::AllOf(StartsWith("ERROR " + partition(1)), HasSubstr("dp_world_size")));
  save(partition(1));
  scratch.write("d/latest", "global_step3");
  EXPECT_EQ(verdict(), "PASS");
  for (const char* tag : {"global_step30", "4\n", ""}) {
    scratch.write("d/latest", tag);
    EXPECT_THAT(verdict(), StartsWith("ERROR d/latest: ")) << tag;
  }
  scratch.write("d/latest", "3\n");
  EXPECT_EQ(verdict(), "PASS");
  fs::remove(scratch / states);
  EXPECT_THAT(verdict(), StartsWith("ERROR " + states));
}

TEST_F(Verify, AnInfiniteParameterIsNotExcusedByItsName) {
  for (const Tree& tensors :
       std::vector<Tree>{{{"embeddings.mask_token", floats({1, 1, 2}, {kInf, kInf})}},
                         {{"embeddings.mask_token", floats({1, 1, 2}, {-kInf, -kInf})}},
                         {{"embeddings.mask_token", floats({1, 1, 2}, {0, -kInf})}},
                         {{"logit_scale", floats({}, {kInf})}},
                         {{"logit_bias", floats({1}, {-kInf})}},
                         {{"gate", floats({}, {kInf})}},
                         {{"relative_position_bias_table", floats({2, 2}, {0, 0, -kInf, -kInf})}},
                         {{"best_model/temperature", floats({}, {kInf})}},
                         {{"head.best_prior", floats({1}, {kInf})}},
                         {{"prune.mask", floats({3}, {0.3F, -kInf, 0.1F})}},
                         {{"attn.mask", floats({2}, {kInf, kInf})}},
                         {{"pool.max_p", floats({1}, {-kInf})}},
                         {{"o.min_val", floats({}, {-2})}, {"o.max_val", floats({}, {kInf})}},
                         {{"scaler/_scale", floats({1}, {kInf})}},
                         {{"param_groups/0/lr", floats({}, {kInf})}}})
    EXPECT_EQ(verdict_of_tensors(tensors), "FAIL not_finite") << tensors.begin()->first;
}

TEST_F(Verify, MasksBoundsAndBestScoresMayBeInfinite) {
  for (const Tree& tensors :
       std::vector<Tree>{{{"attn.bias", floats({1, 2, 2}, {0, -kInf, 0, 0})}},
                         {{"padding_mask", floats({2}, {0, -kInf})}},
                         {{"attn_mask", floats({2, 2}, {0, -1, -kInf, 0})}},
                         {{"bin_edges", floats({3}, {-kInf, 0, kInf})}},
                         {{"alibi", floats({3, 3}, {0, -kInf, -kInf, -1, 0, -kInf, -2, -1, 0})}},
                         {{"attn.masked_bias", floats({}, {-kInf})}},
                         {{"weight_fake_quant.min_val", floats({}, {kInf})},
                          {"weight_fake_quant.max_val", floats({}, {-kInf})}},
                         {{"fc.input_min", floats({}, {-kInf})}, {"fc.input_max", floats({}, {kInf})}},
                         {{"clamp_min", floats({}, {0})}, {"clamp_max", floats({}, {kInf})}},
                         {{"running_max", floats({2}, {-kInf, -kInf})}},
                         {{"best_val_loss", floats({}, {kInf})}},
                         {{"callbacks/EarlyStopping/best_score", floats({}, {kInf})}},
                         {{"callbacks/ModelCheckpoint/kth_value", floats({}, {-kInf})}}})
    EXPECT_EQ(verdict_of_tensors(tensors), "PASS") << tensors.begin()->first;
}

TEST_F(Verify, ALearningRateAndALossScaleMustBeFinite) {
  for (const char* text :
       {R"({"param_groups": [{"lr": NaN}]})", R"({"param_groups": [{"betas": [NaN, 0.9]}]})",
        R"({"scaler": {"scale": Infinity}})", R"({"amp": {"cur_scale": NaN}})", R"({"_last_lr": [Infinity]})",
        R"({"learning_rate": "nan"})", R"({"weights": [1.5, NaN]})", R"({"lr_backbone": NaN})",
        R"({"loss_scaling": NaN})", R"({"kl_coef": NaN})", R"({"obs_rms": {"mean": NaN}})",
        R"({"scaler": {"scale": 0.0, "growth_factor": 2.0}})"})
    EXPECT_EQ(verdict_of_scalars(text), "FAIL not_finite") << text;
  for (const char* text :
       {R"({"best_loss": Infinity, "scheduler": {"best": Infinity, "mode_worse": Infinity}})",
        R"({"log_history": [{"grad_norm": NaN}], "max_steps": Infinity, "lr_decay_steps": Infinity})",
        R"({"param_groups": [{"max_grad_norm": Infinity}]})", R"({"fp16": {"loss_scale": 0}})"})
    EXPECT_EQ(verdict_of_scalars(text), "PASS") << text;
}

}  // namespace
}  // namespace ckptcheck
