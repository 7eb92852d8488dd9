#include <gmock/gmock.h>

#include "harness/cli/script_test.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

// A trainer with no probe, no trace and no {stop}, which saves every other step. NAME is the checkpoint's.
constexpr const char* kScript = R"sh(
out=$1 total=$2 step=0 weight=1 saves=0
save() {
  saves=$((saves + 1))
  echo "{\"step\": $step, \"w\": [0.${weight}1, 0.${weight}2, 0.${weight}3]}" >"$out/tmp"
  mv "$out/tmp" "$out/$((${NAME:-step})).json"
}
trap "${HANDLER-asked=1}" TERM
[[ -z $3 ]] || read -r step weight < <(sed -E 's/.*: ([0-9]+), .*\[0.([0-9]+)1,.*/\1 \2/' "$3")
while ((step < total)); do
  step=$((step + 1)) weight=$(((weight * 31 + step) % 1000003))
  echo "{\"step\": $step, \"loss\": 0.$weight}" >>"$out/metrics.jsonl"
  if [[ -n $asked ]]; then eval "${LEAVE:-save; exit 143}"; fi
  ((step % 2)) || save
done
)sh";

class Restarts : public ScriptTest {
 protected:
  Restarts() {
    scratch.write("script.sh", kScript);
    trainer("{step}");
  }

  void trainer(const std::string& name, const std::string& more = "signal = 'sigterm'") {
    scratch.write(
        "t.toml",
        fmt::format("train = 'bash script.sh {{out}} {{total}}'\n"
                    "resume = 'bash script.sh {{out}} {{total}} {{checkpoint}}'\n"
                    "checkpoint = '{{out}}/{}.json'\nmetrics = '{{out}}/metrics.jsonl'\ntotal = 12\n{}\n",
                    name, more));
  }

  std::string outcome(const std::string& variables, const std::string& name) {
    shell(fmt::format("{} ckptcheck run {} --only '{}' --trainer t.toml --json", variables,
                      name.substr(0, name.find('/')), name));
    return verdict();
  }

  const std::string signalled = "preempt/between_steps@to=main";
};

TEST_F(Restarts, WithoutTheProbeTheSignalFollowsALoggedStep) {
  EXPECT_EQ(outcome("", signalled), "PASS") << output;
  EXPECT_EQ(outcome("LEAVE='save; trap - TERM; kill $$'", signalled), "PASS") << output;
  EXPECT_EQ(outcome("", "preempt/inside_a_step@phase=backward"), "SKIP skipped");
}

TEST_F(Restarts, ARunThatExitsWithoutSavingFailsEvenIfAnOlderCheckpointResumesExactly) {
  scratch.write(
      "case.toml",
      "[runs.whole]\n[runs.first]\nsignal = { phase = 'step', step = 8, to = 'main' }\n[runs.second]\n"
      "resume = 'first'\n[[expect]]\nrun = 'second'\ncontinues = 'whole'\n");
  EXPECT_EQ(shell(run), 0) << output;
  shell("LEAVE='exit 143' " + run);
  EXPECT_EQ(verdict(), "FAIL no_emergency_save") << output;
  const std::string first = message();
  EXPECT_THAT(first, HasSubstr("SIGTERM to its main process between two steps"));
  shell(shell_line({"ckptcheck", "judge", "--json", json("cases/0/folder")}));
  EXPECT_EQ(message(), first);
}

TEST_F(Restarts, ATrainerThatOutlastsItsGraceIsEnded) {
  trainer("{step}", "signal = 'TERM'\ngrace = 0.5");
  EXPECT_EQ(outcome("LEAVE='sleep 600'", signalled), "FAIL grace_exceeded");
}

TEST_F(Restarts, TheFamilyRunsByDefaultOnlyIfTheTrainerFileNamesASignal) {
  const std::string list = "ckptcheck run --list --trainer t.toml | grep -c -e preempt/twice -e history/";
  shell(list);
  EXPECT_EQ(output, "1\n");
  trainer("{step}", "");
  shell(list);
  EXPECT_EQ(output, "0\n");
  EXPECT_EQ(outcome("", signalled), "SKIP skipped");
}

TEST_F(Restarts, MistakesInTheKeysAreNamed) {
  for (const auto& [keys, cause] : {std::pair{"signal = 'KILL'", "a signal that a trainer can handle"},
                                    {"grace = 5", "needs `signal`"},
                                    {"on_resume.lr = 'flg'", "flag"}}) {
    trainer("{step}", keys);
    EXPECT_EQ(shell(run), 2);
    EXPECT_THAT(errors(), HasSubstr(cause));
  }
}

TEST_F(Restarts, CheckpointsThatAreNumberedAfreshAfterAResumeClash) {
  trainer("{number}");
  EXPECT_EQ(outcome("", "history/later_saves"), "PASS") << output;
  EXPECT_EQ(outcome("NAME=saves", "history/later_saves"), "FAIL checkpoints_clash") << output;
}

TEST_F(Restarts, AScriptThatDoesNotSaveAtItsEndIsNotBlamedForMakingThoseStepsAgain) {
  EXPECT_EQ(outcome("", "history/finished"), "PASS") << output;
  scratch.write("t.toml", replaced(read_file(scratch / "t.toml"), "total = 12", "total = 13"));
  EXPECT_EQ(outcome("", "history/finished"), "SKIP skipped") << output;
}

TEST_F(Restarts, AValueThatWinsAgainstTheDeclarationFails) {
  EXPECT_EQ(outcome("", "history/longer_total"), "PASS") << output;
  trainer("{step}", "on_resume.total = 'checkpoint'");
  EXPECT_EQ(outcome("", "history/longer_total"), "FAIL wrong_value_wins") << output;
}

TEST_F(Restarts, TheKeysOfVersion1StillRun) {
  const fs::path folder = source_path("fixtures/formats/v1-restarts");
  EXPECT_EQ(shell(shell_line({"ckptcheck", "run", folder / "case.toml", "--trainer", folder / "trainer.toml",
                              "--no-skip"})),
            0)
      << output;
}

}  // namespace
}  // namespace ckptcheck
