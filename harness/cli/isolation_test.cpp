#include <random>

#include "harness/cli/machine_test.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

class Isolated : public MachineTest {};

TEST_P(Isolated, NoFileOfTheUsersIsChangedHoweverTheTrainerGoesAboutIt) {
  for (const char* name : {"project/best.pt", "project/log", "project/old/a/weights", "project/mode",
                           "project/time", "project/cut", "project/moved", "home/.netrc", "elsewhere/linked",
                           "elsewhere/twin", "elsewhere/by-child", "elsewhere/held", "elsewhere/absolute"})
    scratch.write(fs::path("mine") / name, "mine\n");
  fs::create_symlink("../elsewhere/linked", scratch / "mine/project/link");
  project_script(R"sh(resumed || {
  echo toy >best.pt; echo more >>log; rm -r old; chmod 600 mode; touch -d 2001-01-01 time; truncate -s 1 cut
  mv moved renamed; echo toy >~/.netrc; echo toy >link; echo toy >"$PROJECT/../elsewhere/absolute"
  ln ../elsewhere/twin twin; echo toy >twin
  env -i setsid -w /bin/sh -c 'echo toy >../elsewhere/by-child'
  exec 5<../elsewhere/held; echo toy >/proc/self/fd/5 || echo toy >../elsewhere/held
}
tell $(cat best.pt log renamed ~/.netrc ../elsewhere/{linked,absolute,by-child,held} twin) $(stat -c '%a' mode) \
  $(stat -c %s cut) $(date -r time +%Y) $(ls -d old moved 2>/dev/null); train)sh");
  const std::string before = snapshot();
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  const std::string seen = "toy mine more mine toy toy toy toy toy toy 600 1 2001\n";
  EXPECT_EQ(told("whole"), seen);
  EXPECT_EQ(told("second"), seen + seen);
  EXPECT_EQ(snapshot(), before);
}

TEST_P(Isolated, AResumedRunInheritsItsParentsWritesAndNoOtherRunSeesThem) {
  scratch.write("mine/project/runs", "real\n");
  project_script(
      "echo $3 >>runs; echo $3 >>/dev/shm/ckptcheck-test-runs; tell $(cat runs "
      "/dev/shm/ckptcheck-test-runs); train");
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("whole"), "real 12 12\n");
  EXPECT_EQ(told("second"), "real 5 5\nreal 5 12 5 12\n");
  EXPECT_FALSE(fs::remove("/dev/shm/ckptcheck-test-runs"));
}

TEST_P(Isolated, DataThatIsOnlyReadOrIsReplacedIsNotCopied) {
  for (const char* name : {"data", "replaced", "removed"})
    scratch.write(fs::path("mine/project") / name, std::string(1U << 20U, 'x'));
  project_script("tell $(wc -c <data); echo toy >new; mv new replaced; rm -f removed; train");
  ASSERT_EQ(shell("ulimit -f 900; " + check + " --keep"), 0) << output;
  EXPECT_EQ(told("whole"), "1048576\n");
}

TEST_P(Isolated, AKeptFolderNamesWhatARunWroteElsewhereAndHoldsNoneOfIt) {
  scratch.write("mine/home/.netrc", "machine a password private\n");
  scratch.write("mine/project/old", "");
  project_script(
      "echo more >>~/.netrc; mkdir -p ~/.cache/hub; echo private >~/.cache/hub/token; rm -f old; train");
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  const std::string mine = fs::canonical(scratch / "mine");
  EXPECT_EQ(
      read_file(fs::path(json("cases/0/folder")) / "runs/whole/written-elsewhere.txt"),
      fmt::format("removed {0}/project/old\nwrote {0}/home/.cache/hub/token\nwrote {0}/home/.netrc\n", mine));
  EXPECT_EQ(shell("grep -rl private tmp"), 1) << output;
}

// Commands on a few names, of which many fail, each followed by its status.
std::string random_commands(std::mt19937& random, int count) {
  const Words names{"a",     "b",   "f",   "g",   "l",      "a/b", "a/f", "a/b/f",
                    "a/b/c", "b/f", "l/f", "l/g", "a/../g", "n",   "n/f"};
  const Words forms{"mkdir {0}",
                    "mkdir -p {0}/b",
                    "rm -r {0}",
                    "rm {0}",
                    "rmdir {0}",
                    "mv -T {0} {1}",
                    "mv {0} {1}",
                    "echo {2} >{0}",
                    "echo {2} >>{0}",
                    "ln -s {0} n",
                    "cp -r {0} {1}",
                    "cat {0}",
                    "truncate -s 2 {0}",
                    "ls -A {0}",
                    "test -f {0} && chmod +x {0}",
                    "(cd -P {0} && echo {2} >f && basename \"$(env pwd -P)\")",
                    "sed -i s/i/{2}/ {0}"};
  std::string lines;
  for (int i = 0; i < count; ++i) {
    const std::string& form = forms[random() % forms.size()];
    const std::string& first = names[random() % names.size()];
    const std::string& second = names[random() % names.size()];
    lines += fmt::format("{{ {}; }} 2>/dev/null; echo {} $?\n",
                         fmt::format(fmt::runtime(form), first, second, i), i);
  }
  return lines + "find . -type f -printf '%p %m ' -exec cksum {} \\; -o -printf '%p %y %l\\n' | sort\n";
}

TEST_P(Isolated, RandomCommandsGiveWhatTheyGiveOnTheRealFiles) {
  for (const unsigned seed : {1U, 2U, 3U}) {
    std::mt19937 random(seed);
    scratch.write("mine/first", random_commands(random, 40));
    scratch.write("mine/second", random_commands(random, 40));
    ASSERT_EQ(
        shell("rm -rf mine/files plain; mkdir -p mine/files/{a/b/c,b} && cd mine/files && ln -s a/b l && "
              "for f in f g a/f a/b/f a/b/c/f b/f; do echo mine $f >$f; done && cp -a . ../../plain && "
              "cd ../../plain && bash ../mine/first && bash ../mine/second"),
        0);
    const std::string truth = output;
    project_script(
        "cd ../files; if resumed; then bash ../second; elif (($3 == 5)); then bash ../first; fi "
        ">>\"$1/told\"; train");
    const std::string before = snapshot();
    ASSERT_EQ(shell(check + " --keep"), 0) << output;
    EXPECT_EQ(told("second"), truth) << "with seed " << seed;
    EXPECT_EQ(snapshot(), before);
  }
}

TEST_P(Isolated, NativeCodeIsHeldToo) {
  scratch.write("mine/project/files/held", "mine");
  const std::string calls = fmt::format(
      "for way in writes names threads mmap handles socket; do {} $way files; done; cd files; "
      "find . -path ./common -prune -o -type f -printf '%p %m %s\\n' -o -printf '%p %y\\n' | sort; date -r "
      "held +%s",
      shell_line({program_path("../tests/file_calls")}));
  ASSERT_EQ(shell("set -e; cp -a mine/project plain; cd plain; " + calls), 0) << errors();
  const std::string truth = output;
  project_script("resumed || { " + calls + "; } >\"$1/told\"; train");
  const std::string before = snapshot();
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("whole"), truth);
  EXPECT_EQ(snapshot(), before);
}

TEST_P(Isolated, AProgramThatARunWritesCanBeStartedAndDevicesWork) {
  project_script(
      R"sh(mkdir -p bin; cp "$(type -P echo)" bin/echo; printf '#!/bin/sh\n"$(dirname "$0")/echo" $1' >bin/say
chmod +x bin/say; echo lost >/dev/null; exec 5<>/dev/ptmx; tell $(bin/say hello) $(head -c 3 /dev/zero | wc -c); train)sh");
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("whole"), "hello 3\n");
}

TEST_P(Isolated, AFileCanBeRenamedFromTheProjectIntoTheOutputAndARealFolderCanBeRenamed) {
  scratch.write("mine/project/old/weights", "mine");
  project_script(
      fmt::format("resumed || {{ echo toy >staged; {0} rename staged \"$1/moved\"; {0} rename old older; }}\n"
                  "tell $(cat \"$1/moved\" older/weights) $(ls -d old staged 2>/dev/null); train",
                  shell_line({program_path("../tests/file_calls")})));
  const std::string before = snapshot();
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("second"), "toy mine\ntoy mine\n");
  EXPECT_EQ(snapshot(), before);
}

TEST_P(Isolated, TheFilesAreSafeAndNothingIsLeftAfterAnInterruptOrAKill) {
  scratch.write("mine/project/best.pt", "mine");
  project_script(
      "echo toy >best.pt; mktemp; echo toy >/dev/shm/ckptcheck-test-left; : >\"$1/up\"; while :; do echo toy "
      ">best.pt; done");
  const std::string before = snapshot();
  for (const char* signal : {"INT", "KILL"}) {
    shell(
        fmt::format("set -m; {} & until find tmp -name up | grep .; do sleep 0.02; done; kill -{} $!; wait; "
                    "for _ in $(seq 500); do rmdir tmp && break; sleep 0.02; done",
                    check, signal));
    EXPECT_FALSE(fs::exists(scratch / "tmp")) << signal;
    EXPECT_FALSE(fs::remove("/dev/shm/ckptcheck-test-left"));
    EXPECT_EQ(snapshot(), before) << signal;
  }
}

TEST_P(Isolated, EachRunHasAnEmptyTemporaryFolderThatGoesWithIt) {
  project_script("tell $(ls -A \"$TMPDIR\" | wc -l) $((${#TMPDIR} < 70)); mktemp -d -t left.XXXXXX; train");
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("second"), "0 1\n0 1\n");
  shell("find tmp -name 'left.*'");
  EXPECT_EQ(output, "");
}

TEST_P(Isolated, CachesStayWarmAndWhatWasInThemStaysAsItIs) {
  scratch.write("mine/home/.cache/huggingface/hub/older", "mine");
  project_script(R"sh(echo toy >~/.cache/huggingface/hub/older
for file in ~/.cache/huggingface/hub/model/weights ~/.cache/any/weights __pycache__/model.pyc; do
  [[ -s $file ]] || { mkdir -p "$(dirname "$file")"; echo fetched >"$file"; tell "$(basename "$(dirname "$file")")"; }
done; tell ready; sleep 0.05; train)sh");
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("whole"), "model\nany\n__pycache__\nready\n");
  EXPECT_EQ(told("second"), "ready\nready\n");
  // Only a library's own cache, which can hold no checkpoint, outlasts the suite.
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("whole"), "any\n__pycache__\nready\n");
  EXPECT_EQ(read_file(scratch / "mine/home/.cache/huggingface/hub/older"), "mine");
}

TEST_P(Isolated, StateThatARunKeepsInTheCacheFolderReachesNoOtherRun) {
  project_script("mkdir -p ~/.cache/lab; tell saw $(ls ~/.cache/lab); train; : >~/.cache/lab/state-$3");
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("second"), "saw\nsaw state-5\n");
}

TEST_P(Isolated, ASwallowedErrorThatOnlyOverlaysCauseDecidesNoVerdict) {
  scratch.write("mine/project/old/log", "mine");
  const std::string rename = shell_line({program_path("../tests/file_calls"), "rename"});
  for (const char* names : {"staged \"$1/moved\"", "old older", "\"$TMPDIR/staged\" \"$1/moved\""}) {
    project_script(fmt::format(
        ": >staged; : >\"$TMPDIR/staged\"; ! resumed || {} {} 2>&- || export BUGS=loses-rng; train", rename,
        names));
    EXPECT_EQ(shell(check), 0) << names << output;
  }
}

TEST_P(Isolated, AFoldersTimeMovesWhenItsEntriesChangeAndOnlyThen) {
  for (const char* name : {"made", "removed", "changed", "above/inner"})
    scratch.write(fs::path("mine/project") / name / "a", "");
  shell("cd mine/project; touch -d 2001-01-01 made removed changed above");
  project_script(R"(resumed || { : >made/b; rm removed/a; echo 1 >>changed/a; : >above/inner/b; }
tell $(find made removed changed above -maxdepth 0 -mtime -1) $(stat -c %y changed | cut -c-4); train)");
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("second"), "made removed 2001\nmade removed 2001\n");
}

TEST_P(Isolated, ACheckpointFolderMayBeALinkIntoTheProject) {
  fs::create_directories(scratch / "mine/project/store");
  std::string trainer = kTrainer;
  trainer.replace(trainer.find("last.json"), 0, "ck/");
  scratch.write("mine/project/t.toml", trainer);
  project_script(R"(ln -sfn "$PROJECT/store" "$1/ck"; train; mv "$1/last.json" "$1/ck")");
  const std::string before = snapshot();
  EXPECT_EQ(shell(check), 0) << output;
  EXPECT_EQ(shell("BUGS=loses-best " + check), 1) << output;
  EXPECT_EQ(snapshot(), before);
}

TEST_P(Isolated, WhatAFailedRunLeftInACacheIsNotKept) {
  project_script("mkdir -p ~/.cache/huggingface/hub; echo half >~/.cache/huggingface/hub/weights; exit 1");
  const std::string before = snapshot();
  EXPECT_EQ(shell(check), 2);
  EXPECT_EQ(snapshot(), before);
}

TEST_P(Isolated, WritablePathsAndIsolateFalseLetWritesThrough) {
  scratch.write("mine/project/data/count", "");
  project_script("mkdir -p ~/made; echo $3 | tee -a data/count ~/made/count other new.log; train");
  settings("writable = 'data/'");
  ASSERT_EQ(shell(check), 0) << output;
  EXPECT_EQ(read_file(scratch / "mine/project/data/count"), "12\n5\n12\n");
  EXPECT_TRUE(fs::is_empty(scratch / "mine/home"));
  settings("writable = ['~/made', 'new.log']");
  ASSERT_EQ(shell(check), 0) << output;
  EXPECT_EQ(read_file(scratch / "mine/home/made/count"), "12\n5\n12\n");
  EXPECT_EQ(read_file(scratch / "mine/project/new.log"), "12\n5\n12\n");
  EXPECT_FALSE(fs::exists(scratch / "mine/project/other"));
  settings("isolate = false");
  ASSERT_EQ(shell(check), 0) << output;
  EXPECT_EQ(read_file(scratch / "mine/project/other"), "12\n5\n12\n");
}

TEST_P(Isolated, ALinkedMetricsFileKeepsItsLinesAndIsNoEvidence) {
  scratch.write("mine/logs/metrics.jsonl", "{\"step\": 1, \"loss\": 7}\n{\"step\": 40, \"loss\": 7}\n");
  std::string trainer = kTrainer;
  trainer.replace(trainer.find("metrics.jsonl"), 0, "logs/");
  scratch.write("mine/project/t.toml", trainer);
  project_script("ln -sfn \"$PROJECT/../logs\" \"$1/logs\"; ln -sf logs/metrics.jsonl \"$1\"; train");
  const std::string before = snapshot();
  EXPECT_EQ(shell("BUGS=no-trace " + check), 0) << output;
  EXPECT_EQ(shell("BUGS='no-trace loses-rng' " + check), 1) << output;
  EXPECT_EQ(snapshot(), before);

  scratch.write("mine/project/t.toml", trainer + "isolate = false");
  EXPECT_EQ(shell(check), 2) << output;
  EXPECT_THAT(message(), HasSubstr("which is left alone"));
  EXPECT_THAT(read_file(scratch / "mine/logs/metrics.jsonl"), HasSubstr("\"step\": 40"));
}

TEST_P(Isolated, ACheckpointBehindALinkIsTheRunsOwnAndNotTheUsersOlderOne) {
  scratch.write("mine/store/last.json", R"({"step": 900})");
  project_script("ln -sf \"$PROJECT/../store/last.json\" \"$1\"; train");
  const std::string before = snapshot();
  EXPECT_EQ(shell(check), 0) << output;
  EXPECT_EQ(shell("BUGS=loses-best " + check), 1) << output;
  EXPECT_EQ(snapshot(), before);
}

TEST_P(Isolated, ATrainerWithNoStopFlagIsEndedAfterItsSave) {
  scratch.write("mine/project/t.toml",
                "train = 'bash script.sh {out} {total} {total}'\nresume = 'bash script.sh {out} {total} "
                "{total} {checkpoint}'\n"
                "checkpoint = '{out}/last.json'\nmetrics = '{out}/metrics.jsonl'\ntotal = 12\n");
  project_script("echo toy >best.pt; train");
  EXPECT_EQ(shell("BUGS=saves-often " + check), 0) << output;
  EXPECT_EQ(shell("BUGS='saves-often loses-rng' " + check), 1) << output;
  EXPECT_FALSE(fs::exists(scratch / "mine/project/best.pt"));
}

TEST_P(Isolated, TheCrashFamilyRecordsASaveThatIsStagedInTheProject) {
  scratch.write("mine/project/best.pt", "mine");
  project_script(R"sh(echo toy >best.pt; out=$1; mkdir -p staging; arguments[0]=$PWD/staging; train
cat staging/metrics.jsonl >>"$out/metrics.jsonl"; rm staging/metrics.jsonl; mv staging/last.json "$out")sh");
  const std::string before = snapshot();
  EXPECT_EQ(shell(harness + "crash/kill --json"), 0) << output;
  EXPECT_EQ(shell(harness + "crash/power-loss --json"), 1) << output;
  EXPECT_THAT(output, HasSubstr("data_not_synced"));
  EXPECT_EQ(snapshot(), before);
}

TEST_P(Isolated, AProgramThatIsMissingIsStillNamed) {
  scratch.write("mine/project/t.toml",
                "train = 'no-such-program {out}'\nresume = 'x'\ncheckpoint = '{out}/a'\ntotal = 12");
  EXPECT_EQ(shell(check), 2);
  EXPECT_EQ(verdict(), "ERROR not_started");
}

INSTANTIATE_TEST_SUITE_P(Machines, Isolated, every_machine(), machine_name);

}  // namespace
}  // namespace ckptcheck
