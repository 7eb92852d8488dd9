#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>

#include "harness/cli/shell_test.h"
#include "harness/formats/safetensors.h"
#include "harness/report/read_progress.h"
#include "testing/archive.h"

namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Files : public ShellTest {
 protected:
  void SetUp() override { fs::create_symlink(source_path("fixtures/checkpoints"), scratch / "s"); }

  void write(const char* name, const char* key, const std::vector<float>& values) const {
    write_safetensors({{key, Tensor::from_floats({1, std::ssize(values)}, values)}}, scratch / name);
  }

  void flip_a_bit(const char* name, std::size_t at) const {
    std::string bytes = read_file(scratch / name);
    bytes.at(at) ^= 1;
    scratch.write(name, bytes);
  }
};

TEST_F(Files, EverySampleGivesExactlyItsTruth) {
  int samples = 0;
  for (const auto& folder : fs::directory_iterator(scratch / "s")) {
    if (!folder.is_directory()) continue;
    ++samples;
    const Value truth = read_json(folder.path() / "truth.json");
    const std::string path = shell_line({folder.path() / *truth.find("path")->as<std::string>()});
    SCOPED_TRACE(path);
    const std::string flags = truth.find("flags") != nullptr ? *truth.find("flags")->as<std::string>() : "";
    ASSERT_EQ(shell(fmt::format("ckptcheck inspect --json --sha256 {} {}", path, flags)), 0);
    const Value found = parse_json(output, {"output", 1});
    for (const char* field : {"tensors", "shared", "metadata"}) {
      if (truth.find(field) == nullptr) continue;
      EXPECT_TRUE(*found.find(field) == *truth.find(field)) << found.find(field)->show();
    }
    for (const auto& [key, value] : *truth.find("scalars")->as<Value::Table>()) {
      const Value* scalar = found.find("scalars")->find(key);
      EXPECT_EQ(scalar != nullptr ? scalar->show() : "absent", value.show()) << key;
    }
    EXPECT_EQ(shell("ckptcheck inspect --verify " + path), folder.path().filename() == "st_edges" ? 1 : 0)
        << output;
    EXPECT_EQ(shell(fmt::format("ckptcheck diff {0} {0} {1} && ckptcheck classify {0} {0} {1} --values", path,
                                flags)),
              0)
        << output;
  }
  EXPECT_GE(samples, 24);
}

TEST_F(Files, InspectFoldsLayersAndNamesTheStepAndWhatIsAbsent) {
  EXPECT_EQ(shell("ckptcheck inspect s/lightning_ckpt/ckpt.ckpt"), 0);
  EXPECT_THAT(output,
              AllOf(HasSubstr("blocks.{0..1}."), ContainsRegex("head.weight +F32.19, 8. +608 B +shared"),
                    HasSubstr("6 (global_step)"), HasSubstr("no RNG state: a resume will not be exact"),
                    Not(HasSubstr("no optimizer"))));
  shell("ckptcheck inspect --all --subtree state_dict s/lightning_ckpt/ckpt.ckpt");
  EXPECT_THAT(output, AllOf(Not(HasSubstr("{0..1}")), HasSubstr("no optimizer")));
  shell("ckptcheck inspect s/pt_protocol4/ckpt.pt");
  EXPECT_THAT(output, HasSubstr("`_orig_mod.` in 10 keys, from torch.compile"));
}

TEST_F(Files, ASettingThatNamesAComponentIsNotThatComponent) {
  const auto present = [&](const std::string& path) {
    shell("ckptcheck inspect --json " + path);
    return parse_json(output, {"output", 1}).find("components")->find("present")->show();
  };
  shell("cp -r s/hf_trainer/ckpt t");
  EXPECT_EQ(present("t"), R"(["step", "weights", "optimizer", "schedule", "rng"])");
  EXPECT_EQ(present("t/scheduler.pt"), R"(["schedule"])");
  EXPECT_EQ(present("t/rng_state.pth"), R"(["rng"])");
  shell("rm t/optimizer.pt t/scheduler.pt t/rng_state.pth");
  EXPECT_EQ(present("t"), R"(["step", "weights"])");
  scratch.write("a.json", R"({"optimizer": "adamw", "lr": 0.1, "random_seed": 1, "epoch": 2, "rng": null})");
  EXPECT_EQ(present("a.json"), "[]");
  scratch.write("a.json",
                R"({"random_state": 42, "data_workers": 4, "opt": {"steps": 9, "lr_scheduler_gamma": 0.5}})");
  EXPECT_EQ(present("a.json"), "[]");
  shell("mkdir -p r/adamw_lr1e-3; cp s/pt_no_crc/ckpt.pt r/adamw_lr1e-3/epoch=1-step=5.ckpt");
  EXPECT_EQ(present("r"), R"(["weights"])");
  scratch.write("two/checkpoint-10/state.json", R"({"global_step": 10})");
  scratch.write("two/checkpoint-1/state.json", R"({"global_step": 1})");
  present("two");
  EXPECT_EQ(json("step"), "10");
  EXPECT_THAT(json("notes/0"), HasSubstr("several checkpoints"));
}

TEST_F(Files, OnlyVerifyFindsAFlippedBit) {
  write_torch(scratch / "a.pt", {{"w", Tensor::zeros(DType::kF32, {1000})}});
  flip_a_bit("a.pt", 2000);
  EXPECT_EQ(shell("ckptcheck inspect a.pt"), 0);
  EXPECT_EQ(shell("ckptcheck inspect a.pt --verify --json"), 2);
  EXPECT_THAT(json("error"), HasSubstr("a.pt: archive/data/0: has CRC"));

  shell("cp -r s/../formats/v1/checkpoint-2 own; cp -r s/more_dcp_mesh/ckpt dcp");
  EXPECT_EQ(shell("ckptcheck inspect own --verify"), 0);
  flip_a_bit("own/optimizer.safetensors", fs::file_size(scratch / "own/optimizer.safetensors") - 9);
  EXPECT_EQ(shell("ckptcheck inspect own --verify --json"), 2);
  EXPECT_THAT(json("error"), HasSubstr("optimizer.safetensors: has checksum"));
  flip_a_bit("dcp/__1_0.distcp", read_file(scratch / "dcp/__1_0.distcp").find("archive/data/0") + 90);
  EXPECT_EQ(shell("ckptcheck inspect dcp --verify --json"), 2);
  EXPECT_THAT(json("error"), AllOf(HasSubstr("__1_0.distcp"), HasSubstr("has CRC")));
}

TEST_F(Files, ALargeVocabularyIsBytesButVerifyStillParsesIt) {
  const std::string vocabulary = "{\"a\": \"" + std::string(300000, 'x') + "\"}";
  scratch.write("m/tokenizer.json", vocabulary);
  write("m/model.safetensors", "w", {1});
  EXPECT_EQ(shell("ckptcheck inspect m --verify"), 0);
  EXPECT_THAT(output, AllOf(ContainsRegex("tokenizer.json +bytes"), HasSubstr("0 checksums")));
  scratch.write("m/tokenizer.json", vocabulary.substr(0, 290000));
  EXPECT_EQ(shell("ckptcheck inspect m --verify"), 2);
}

TEST_F(Files, VerifyFailsOnNanButNotOnAMask) {
  write("a", "w", {1, INFINITY, NAN, NAN});
  EXPECT_EQ(shell("ckptcheck inspect a --verify --json"), 1);
  EXPECT_EQ(json("findings/0/message"), "w has 2 NaN and 1 infinite of 4 values, the first at [0, 1].");
  write("a", "attn.mask", {0, -INFINITY});
  EXPECT_EQ(shell("ckptcheck inspect a --verify"), 0);
  EXPECT_THAT(output, AllOf(HasSubstr("infinite, as masks"), HasSubstr("no checksums")));
  write("a", "attn.mask", {0, NAN});
  EXPECT_EQ(shell("ckptcheck inspect a --verify"), 1);
  write("a", "attn.bias", {0, -INFINITY});
  EXPECT_EQ(shell("ckptcheck inspect a --verify"), 0);
  for (const char* key : {"best.pt/fc.bias", "mask_decoder.weight"}) {
    write("a", key, {1, -INFINITY});
    EXPECT_EQ(shell("ckptcheck inspect a --verify"), 1) << key;
  }
  scratch.write("run/last.ckpt", std::string(100, '\0'));
  EXPECT_EQ(shell("ckptcheck inspect run --verify"), 3);
  EXPECT_EQ(shell("ckptcheck inspect s/meta.pt --verify"), 2);
}

TEST_F(Files, DiffReportsEachErrorAndExitsLikeDiff) {
  write("a", "fc.weight", {1, 2, 4});
  write("b", "fc.weight", {1, 3, 5});
  EXPECT_EQ(shell("ckptcheck diff a b"), 1);
  EXPECT_THAT(output, AllOf(HasSubstr("fc.weight  2 of 3, abs 1, rel 0.5, ULP 4194304; first [0, 1]: 2 -> 3"),
                            HasSubstr("weights    1 of 1 keys differ")));
  EXPECT_EQ(shell("ckptcheck diff a b --json"), 1);
  for (const auto& [key, value] : {std::pair{"status", "FAIL"},
                                   {"differences/0/count", "2"},
                                   {"differences/0/max_rel", "0.5"},
                                   {"differences/0/first_index/1", "1"},
                                   {"components/0/component", "weights"}})
    EXPECT_EQ(json(key), value);
  EXPECT_EQ(shell("ckptcheck diff a b --rtol 0.5"), 0);
  EXPECT_EQ(shell("ckptcheck diff a b --rtol 0.49"), 1);
  EXPECT_EQ(shell("ckptcheck diff a b --atol 1"), 0);
  for (const char* bad : {"--atol nan", "--rtol inf", "--atol -1", "--subtree x", "c"})
    EXPECT_EQ(shell(fmt::format("ckptcheck diff a b {}", bad)), 2) << bad;
  EXPECT_EQ(shell("ckptcheck diff s/hf_trainer/ckpt s/hf_trainer/ckpt/optimizer.pt --subtree-a "
                  "optimizer.pt/state --subtree-b state"),
            0);
  EXPECT_EQ(shell("ckptcheck diff s/hf_trainer/ckpt s/pt_training/ckpt.pt"), 1);
  EXPECT_THAT(output,
              AllOf(HasSubstr("missing from B"), HasSubstr("extra in B"), HasSubstr("--all lists them")));
}

TEST_F(Files, ClassifyPrintsCountsEntriesAndRulesThatWork) {
  const std::string command =
      "ckptcheck classify s/pt_protocol4/ckpt.pt s/pt_training/ckpt.pt --source-subtree model "
      "--target-subtree model";
  EXPECT_EQ(shell(command + " --json"), 1);
  EXPECT_EQ(json("schema") + json("missing") + json("findings/0/facts/unexpected_sources/0"),
            "110_orig_mod.blocks.0.attn.bias");
  scratch.write("r.toml", json("suggested_rules"));
  EXPECT_EQ(shell(command + " --rules r.toml --all"), 0);
  EXPECT_THAT(output,
              AllOf(HasSubstr("10 same_shape_rename"), HasSubstr("embed.weight <- _orig_mod.embed.weight"),
                    HasSubstr("PASS 10 loaded")));
  EXPECT_EQ(shell(command + " --rules r.toml --values"), 1);
  EXPECT_EQ(shell(command + " --rules absent.toml"), 2);
  EXPECT_EQ(shell("ckptcheck classify s/hf_trainer/ckpt/config.json s/meta.pt --json"), 3);
  EXPECT_EQ(json("status"), "NOT_LOADED");
}

TEST_F(Files, BadInputIsOneLineAndExitTwoAndNothingIsChanged) {
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\n";
  scratch.write("m.bin", pointer);
  for (const char* command : {"inspect m.bin", "diff s/meta.pt m.bin", "classify m.bin s/meta.pt"}) {
    EXPECT_EQ(shell(fmt::format("ckptcheck {}", command)), 2);
    EXPECT_EQ(output + read_file(scratch / "errors"),
              "error: m.bin: is a Git LFS pointer, not the file itself; run `git lfs pull`\n");
  }
  EXPECT_EQ(read_file(scratch / "m.bin"), pointer);
}

TEST_F(Files, ControlCharactersInKeysNeverReachTheTerminal) {
  write("a", "w\x1b[2J\n", {NAN});
  write("b", "x.w\x1b[2J\n", {NAN});
  shell(
      "ckptcheck inspect a --verify; ckptcheck diff a b; ckptcheck classify a b; ckptcheck diff a b "
      "--subtree q 2>&1");
  EXPECT_THAT(output, AllOf(HasSubstr(R"(w\x1b[2J\x0a)"), Not(HasSubstr("\x1b"))));
}

TEST_F(Files, AFolderMayHaveMoreFilesThanTheSoftLimitAllows) {
  fs::create_directories(scratch / "many");
  for (int i = 0; i < 300; ++i) write(fmt::format("many/{}", i).c_str(), "w", {1});
  EXPECT_EQ(shell("ulimit -S -n 64; ckptcheck diff many many"), 0);
}

TEST(ReadProgress, ShowsOnATerminalAndErasesItself) {
  setenv("TERM", "xterm", 1);
  const int master = posix_openpt(O_RDWR);
  ASSERT_TRUE(master >= 0 && grantpt(master) == 0 && unlockpt(master) == 0);
  std::FILE* terminal = fdopen(open(ptsname(master), O_WRONLY | O_NOCTTY), "w");
  ReadProgress(terminal, {}).meter("comparing")(1024, 4096);
  std::fclose(terminal);
  std::string shown;
  for (char letter = 0; read(master, &letter, 1) == 1;) shown += letter;
  close(master);
  EXPECT_THAT(shown, AllOf(HasSubstr("comparing 25%, 1.0 KiB of 4.0 KiB"),
                           testing::EndsWith("\r\033[K\033[?7l\033[?7h")));
}

}  // namespace
}  // namespace ckptcheck
