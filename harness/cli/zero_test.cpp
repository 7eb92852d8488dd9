#include <gmock/gmock.h>

#include "harness/cli/script_test.h"
#include "harness/formats/open.h"
#include "harness/record/contents.h"

// What the samples hold is held against DeepSpeed's own answer in file_commands_test.cpp.
namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Zero : public ShellTest {
 protected:
  void SetUp() override { fs::create_symlink(source_path("fixtures/checkpoints"), scratch / "s"); }

  void copy(const std::string& sample) {
    ASSERT_EQ(shell(fmt::format("rm -rf c && cp -r s/{}/ckpt c", sample)), 0);
  }

  void replace(const std::string& file, const std::string& from, const std::string& to) const {
    const std::string bytes = read_file(scratch / kTag / file);
    ASSERT_THAT(bytes, HasSubstr(from));
    scratch.write(fs::path(kTag) / file, replaced(bytes, from, to));
  }

  std::string refusal(const std::string& command) {
    EXPECT_EQ(shell("ckptcheck " + command), 2) << command << output;
    return read_file(scratch / "errors");
  }

  static std::string partition(int rank) {
    return fmt::format("bf16_zero_pp_rank_{}_mp_rank_00_optim_states.pt", rank);
  }

  static constexpr const char* kTag = "c/global_step3";
  static constexpr const char* kModel = "mp_rank_00_model_states.pt";
};

TEST_F(Zero, SavesOfOneRankAndOfTwoAreEqualOnlyOnceTheyAreConsolidated) {
  for (const char* stage : {"zero2", "zero3"}) {
    const std::string command = fmt::format("ckptcheck diff s/{0}_1rank/ckpt s/{0}_2rank/ckpt", stage);
    EXPECT_EQ(shell(command), 1);
    EXPECT_EQ(shell(command + " --consolidate"), 0) << output;
    EXPECT_EQ(shell(command + "/global_step3 --consolidate"), 0) << output;
  }
}

TEST_F(Zero, StagesTwoAndThreeOfOneRunAreEqual) {
  EXPECT_EQ(shell("ckptcheck diff s/zero2_3rank/ckpt s/zero3_3rank/ckpt --consolidate"), 0) << output;
}

TEST_F(Zero, AnotherRunDiffersByTheNamesOfItsParameters) {
  EXPECT_EQ(shell("ckptcheck diff s/zero1_2rank/ckpt s/zero2_2rank/ckpt --consolidate --all"), 1);
  EXPECT_THAT(output, AllOf(HasSubstr("  module/model.norm.weight "), Not(HasSubstr("missing from")),
                            HasSubstr("  optimizer/state/model.norm.weight/exp_avg_sq ")));
}

TEST_F(Zero, ACheckpointEqualsItsExportWhichStoresATiedWeightOnce) {
  for (const char* sides :
       {"s/zero3_1rank/ckpt s/zero3_2rank/export", "s/zero3_2rank/export s/zero3_2rank/ckpt"}) {
    EXPECT_EQ(shell(fmt::format("ckptcheck diff {} --consolidate", sides)), 0) << output;
    EXPECT_THAT(output, AllOf(HasSubstr("only the weights are compared"), HasSubstr("lm_head.weight")));
    scratch.write("rules.toml", R"(aliases = { "lm_head.weight" = "model.embed_tokens.weight" })");
    EXPECT_EQ(shell(fmt::format("ckptcheck classify {} --consolidate --values --rules rules.toml", sides)), 0)
        << output;
  }
  EXPECT_EQ(shell("ckptcheck diff s/zero1_2rank/ckpt s/zero3_2rank/export --consolidate --any-dtype"), 1);
}

TEST_F(Zero, StateBesideTheWeightsIsStillCompared) {
  copy("zero2_2rank");
  replace(kModel, "epoch", "epocH");
  EXPECT_EQ(shell("ckptcheck diff s/zero2_1rank/ckpt c --consolidate"), 1);
  EXPECT_THAT(output, HasSubstr("epocH"));
}

TEST_F(Zero, AWorkingCopyThatIsNotItsWeightRoundedIsADifference) {
  copy("zero2_2rank");
  const auto bytes = find_tensor(open_tree(scratch / kTag / kModel), "module/model.norm.weight")->bytes();
  const std::string weight(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  replace(kModel, weight, std::string(weight.size(), '\0'));
  EXPECT_EQ(shell("ckptcheck diff s/zero2_1rank/ckpt c --consolidate --json"), 1);
  EXPECT_EQ(json("differences/0/key"), "module/model.norm.weight/__working_copy__");
}

TEST_F(Zero, EveryCommandNamesEveryFileOfAMissingRank) {
  for (const std::string sample : {"zero1_3rank", "zero2_3rank", "zero3_3rank"}) {
    for (const int rank : {0, 2}) {
      copy(sample);
      shell(fmt::format("rm {}/*pp_rank_{}_*", kTag, rank));
      const std::string model = fmt::format("zero_pp_rank_{}_{}", rank, kModel);
      const auto names_them =
          AllOf(HasSubstr(partition(rank)), HasSubstr(sample == "zero3_3rank" ? model : ""));
      for (const char* command : {"inspect c", "inspect c --verify", "diff c c --consolidate"})
        EXPECT_THAT(refusal(command), names_them);
      EXPECT_THAT(read_contents(scratch / "c", "", {}).damage.value_or(""), names_them);
      EXPECT_EQ(shell("ckptcheck audit c"), 1);
      EXPECT_THAT(output, names_them);
    }
  }
}

TEST_F(Zero, AModelFileAloneOpensButIsNoWholeSave) {
  copy("zero2_1rank");
  fs::remove(scratch / kTag / partition(0));
  EXPECT_EQ(shell("ckptcheck inspect c"), 0);
  EXPECT_THAT(refusal("inspect c --verify"), HasSubstr(partition(0)));
  EXPECT_THAT(refusal("inspect c --consolidate"), HasSubstr(partition(0)));
  EXPECT_THAT(read_contents(scratch / "c", "", {}).damage.value_or(""), HasSubstr(partition(0)));
}

TEST_F(Zero, AFileThatIsCutOffOrOfAnotherSaveIsRefusedByName) {
  for (const std::string stage : {"zero2", "zero3"}) {
    copy(stage + "_2rank");
    shell(fmt::format("truncate -s -100 {}/{}", kTag, partition(1)));
    EXPECT_THAT(refusal("inspect c --consolidate"), AllOf(HasSubstr(partition(1)), HasSubstr("truncated")));
    shell(fmt::format("cp s/{}_3rank/ckpt/global_step3/{} {}", stage, partition(1), kTag));
    EXPECT_THAT(refusal("inspect c --consolidate"),
                AllOf(HasSubstr(partition(1)), HasSubstr("another save")));

    copy(stage + "_2rank");
    replace(partition(1), std::string("\0\0\x40\x40", 4), std::string("\0\0\0\x40", 4));  // 3.0 becomes 2.0
    EXPECT_THAT(refusal("inspect c --consolidate"), AllOf(HasSubstr(partition(1)), HasSubstr("step: is 2")));
  }
}

TEST_F(Zero, ShapesThatDoNotFitThePartitionsAreRefused) {
  for (const char* rows : {"\x09", "\x7f"}) {
    copy("zero3_1rank");
    replace(std::string("zero_pp_rank_0_") + kModel, "K\x0bK\x05\x86", fmt::format("K{}K\x05\x86", rows));
    EXPECT_THAT(refusal("inspect c --consolidate"),
                AllOf(HasSubstr(partition(0)), HasSubstr("does not fit")));
  }
}

TEST_F(Zero, EachModelParallelRankIsConsolidatedByItself) {
  copy("zero2_2rank");
  shell(fmt::format("for f in {}/*; do cp $f ${{f/mp_rank_00/mp_rank_01}}; done", kTag));
  EXPECT_EQ(shell("ckptcheck diff c s/zero2_1rank/ckpt --consolidate --subtree-a mp_rank_01"), 0) << output;
  shell(fmt::format("rm {}/*pp_rank_1_mp_rank_01*", kTag));
  EXPECT_THAT(refusal("inspect c"), HasSubstr("bf16_zero_pp_rank_1_mp_rank_01_optim_states.pt"));
}

TEST_F(Zero, TheOtherFilesOfATrainersFolderAreStillCompared) {
  shell("for n in 1 2; do cp -r s/hf_trainer/ckpt $n && cp -r s/zero3_${n}rank/ckpt/* $n; done");
  EXPECT_EQ(shell("ckptcheck diff 1 2 --consolidate && ckptcheck inspect 2 --consolidate --verify"), 0)
      << output;
  EXPECT_EQ(shell("ckptcheck diff 1 s/zero3_2rank/export --consolidate"), 0) << output;
  fs::remove(scratch / "2/scheduler.pt");
  EXPECT_EQ(shell("ckptcheck diff 1 2 --consolidate"), 1);
}

TEST_F(Zero, LatestChoosesAmongSeveralSaves) {
  copy("zero2_2rank");
  shell("cp -r s/zero1_2rank/ckpt/global_step3 c/global_step2 && rm c/global_step2/*rank_1*");
  EXPECT_EQ(shell("ckptcheck diff c s/zero2_2rank/ckpt --consolidate"), 0) << output;
  EXPECT_THAT(output, HasSubstr("global_step2 is left out"));
  shell("rm -r c/latest c/global_step2 && cp -r c/global_step3 c/best");
  EXPECT_THAT(refusal("inspect c --consolidate"), HasSubstr("give one of best, global_step3"));
  scratch.write("c/latest", "global_step4");
  EXPECT_THAT(refusal("inspect c --consolidate"), HasSubstr("c/latest: names \"global_step4\""));
}

using ZeroTrainer = ScriptTest;

TEST_F(ZeroTrainer, ARunWhoseSavesAllLackARankDoesNotPass) {
  fs::create_symlink(source_path("fixtures/checkpoints/zero2_2rank/ckpt"), scratch / "sample");
  scratch.write("t.toml", replaced(kTrainer, "{out}/last.json", "{out}/save") + "writable = '.'\n");
  const std::string lines =
      "! resumed || arguments[3]+=/last.json\ntrain\nmkdir -p \"$1/save\"\ncp -r sample/* \"$1/save\"\n"
      "mv \"$1/last.json\" \"$1/save\"\n";
  script(lines);
  EXPECT_EQ(shell(run), 0) << output;
  script(lines + "rm \"$1\"/save/*/*pp_rank_1_*");
  shell(run);
  EXPECT_EQ(json("cases/0/status"), "ERROR");
  EXPECT_THAT(message(), HasSubstr("bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt: the shard is missing"));
}

}  // namespace
}  // namespace ckptcheck
