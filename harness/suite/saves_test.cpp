#include "harness/suite/verdicts_test.h"

// Cases about the saves that a run makes on its way, and the files that it leaves.
namespace ckptcheck {
namespace {

using testing::HasSubstr;

TEST_F(Verdicts, ASaveThatWasNotBlockedIsNotBlamedOnTheTrainer) {
  EXPECT_EQ(expecting("run = 'third'\nfails = true", "", "[runs.third]\nblock_save = 12"), "PASS");
  scratch.write("t.sh", "rm -r \"$1\"/*");
  const fs::path trainer =
      scratch.write("t.toml", "train = 'sh t.sh {out}'\nresume = 'false'\ncheckpoint = '{out}/c'\ntotal = 1");
  EXPECT_EQ(judge_with(trainer, "runs.a.block_save = 1\n[[expect]]\nrun = 'a'\nfails = true"),
            "SKIP skipped");
}

TEST_F(Verdicts, WhatARunLeavesIsCountedByStep) {
  const auto leaving = [&](const std::string& steps) {
    return on_reference("options = { save_every = 2, keep_last = 3 }", "run = 'second'\nleaves = " + steps);
  };
  EXPECT_EQ(leaving("[8, 10, 'last']"), "PASS");
  EXPECT_EQ(leaving("[10, 12]"), "FAIL checkpoint_left other");
  EXPECT_EQ(leaving("[7, 8, 10, 12]"), "FAIL checkpoint_lost other");
  EXPECT_EQ(expecting("run = 'second'\nleaves = [12]"), "SKIP skipped");
}

TEST_F(Verdicts, AFallBackIsHeldToItsStep) {
  const auto falling_to = [&](const std::string& step) {
    return on_reference(
        "[runs.saving]\nstop = 7\noptions.save_every = 2\n[runs.third]\nresume = 'saving'\n"
        "options.auto_resume = true\ndamage = [{ delete = true }]\nfalls_back_to = " +
            step,
        "run = 'third'\ncontinues = 'whole'");
  };
  EXPECT_EQ(falling_to("6"), "PASS");
  EXPECT_EQ(falling_to("4"), "FAIL state_not_restored 4 step");
  EXPECT_EQ(falling_to("7"), "ERROR invalid_case");
  EXPECT_EQ(continues("", "falls_back_to = 6"), "SKIP skipped");
}

TEST_F(Verdicts, APreemptedRunIsKilledAndNeverToldOfItsStop) {
  const std::string extra =
      "[runs.killed]\npreempt = 4\noptions.save_every = 3\n[runs.third]\nresume = 'killed'";
  EXPECT_EQ(on_reference(extra, "run = 'third'\ncontinues = 'whole'"), "PASS");
  EXPECT_EQ(on_reference(extra, "in = 'third.trace'\nvalues = { 'start/step' = 6 }"), "PASS");
  EXPECT_THAT(read_file(*result.folder / "runs/killed/command.txt"), HasSubstr("--stop 12"));
}

TEST_F(Verdicts, ATextIsFoundAmongTheValuesAndNotAmongTheKeys) {
  EXPECT_EQ(on_reference("", "in = 'first.checkpoint'\nno_values = 'Llama*'"), "FAIL value_present other");
  EXPECT_EQ(on_reference("", "in = 'first.checkpoint'\nno_values = '*architectures*'"), "PASS");
}

TEST_F(Verdicts, APaddedNameIsBlockedAndASwallowedErrorShows) {
  const auto with = [&](const std::string& on_error) {
    scratch.write("t.sh",
                  "for s in 2 4; do (echo {} >\"$1/c-00$s.json\") 2>/dev/null || " + on_error + "; done");
    return judge_with(
        scratch.write(
            "t.toml",
            "train = 'sh t.sh {out}'\nresume = 'false'\ncheckpoint = '{out}/c-{step}.json'\ntotal = 4"),
        "[runs.a]\n[runs.b]\nblock_save = 2\n[[expect]]\nrun = 'b'\ncomplains_more_than = 'a'");
  };
  EXPECT_EQ(with("exit 1"), "PASS");
  EXPECT_EQ(with("echo The save FAILED"), "PASS");
  EXPECT_EQ(with("echo saved /a/failure/c"), "FAIL not_reported other");
}

TEST_F(Verdicts, AFileBesideTheCheckpointIsComparedOnRequest) {
  const auto with = [&](const std::string& best) {
    scratch.write(
        "t.sh",
        fmt::format("bash '{}' \"$@\" && echo \"[{}]\" >\"$1/best.json\" && date +%N >\"$1/best.log\"",
                    source_path("fixtures/trainers/counter.sh").string(), best));
    return judge_with(
        scratch.write(
            "t.toml",
            "train = 'sh t.sh {out} {total} {stop}'\nresume = 'sh t.sh {out} {total} {stop} {checkpoint}'\n"
            "checkpoint = '{out}/last.json'\ntotal = 12"),
        std::string(kRuns) + "[[expect]]\nrun = 'second'\ncontinues = 'whole'\nalso = 'best*'");
  };
  EXPECT_EQ(with("$3"), "PASS");
  EXPECT_EQ(result.verdict.dispositions.at("best.log").disposition, "incidental");
  EXPECT_EQ(with("$#"), "FAIL diverged 12 other");
}

}  // namespace
}  // namespace ckptcheck
