#include <gmock/gmock.h>

#include "harness/cli/shell_test.h"
#include "harness/launch/trainer_file.h"

namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

const char* const kCase =
    "title = 'A title'\n[runs.whole]\n[runs.first]\nstop = 5\n[runs.second]\nresume = 'first'\n"
    "[[expect]]\nrun = 'second'\ncontinues = 'whole'\n";

class Cli : public ShellTest {
 protected:
  void write_counter(const std::string& bugs) {
    fs::copy_file(source_path("fixtures/trainers/counter.sh"), scratch / "counter.sh");
    scratch.write("t.toml",
                  "train = './counter.sh {out} {total} {stop}'\nresume = './counter.sh {out} {total} {stop} "
                  "{checkpoint}'\n"
                  "checkpoint = '{out}/last.json'\ntotal = 12\nenv.BUGS = '" +
                      bugs + "'");
  }
};

TEST_F(Cli, APassLeavesNothingBehind) {
  scratch.write("mine/a.toml", kCase);
  EXPECT_EQ(shell("ckptcheck run mine"), 0);
  EXPECT_THAT(output, AllOf(HasSubstr("PASS  mine/a\n"), HasSubstr("1 passed, 0 failed"), HasSubstr("on cpu"),
                            Not(HasSubstr("\033"))));
  EXPECT_TRUE(fs::is_empty(scratch / "tmp"));
}

TEST_F(Cli, AFailureShowsThePlaceTheStateTheRemedyAndTheWayBack) {
  scratch.write("my cases/a.toml", kCase);
  EXPECT_EQ(shell("ckptcheck run 'my cases' --fault optimizer-state-dropped"), 1);
  for (const char* part :
       {"FAIL my cases/a: A title", "my cases/a.toml:7: ", "step       5", "component  optimizer",
        "key        exp_avg/model.embed_tokens.weight", "remedy     Save the optimizer",
        "kept:  ", "rerun: ckptcheck run 'my cases/a.toml' --fault optimizer-state-dropped\n"}) {
    EXPECT_THAT(output, HasSubstr(part));
  }
}

TEST_F(Cli, JsonIsOneObjectWhoseRerunCommandWorks) {
  EXPECT_EQ(
      shell("ckptcheck run restart --only '*cuts@cut=1,*' --fault rng-not-restored --json --report report"),
      1);
  EXPECT_EQ(read_file(scratch / "report/report.json"), output);
  EXPECT_EQ(json("schema"), "1");
  EXPECT_EQ(json("status"), "FAIL");
  EXPECT_EQ(json("counts/FAIL"), "2");
  EXPECT_EQ(json("cases/1/name"), "restart/cuts@cut=1,compile=true");
  EXPECT_EQ(json("cases/1/findings/0/component"), "rng");
  EXPECT_EQ(json("cases/1/findings/0/step"), "1");
  EXPECT_EQ(json("cases/1/findings/0/key"), "counter");
  EXPECT_TRUE(fs::exists(fs::path(json("cases/1/folder")) / "runs/first/out/checkpoint-1/model.safetensors"));
  EXPECT_EQ(shell(json("cases/1/rerun") + " --json"), 1);
  EXPECT_EQ(json("counts/FAIL"), "1");
  EXPECT_EQ(json("cases/0/name"), "restart/cuts@cut=1,compile=true");
}

TEST_F(Cli, BadArgumentsAreAnErrorInJsonToo) {
  for (const char* arguments :
       {"run --jobs 0", "run restrat", "run --trainer absent.toml", "run --only nothing", "run --cuts 12",
        "run --cuts 1,x", "run --shard 3/2", "run --shard 1", "init absent.py", "init --framework keras",
        "run --report output/x", "walk"}) {
    EXPECT_EQ(shell(fmt::format("ckptcheck {} --json", arguments)), 2) << arguments;
    EXPECT_EQ(json("status"), "ERROR");
    EXPECT_THAT(read_file(scratch / "errors"), HasSubstr(json("error")));
  }
  EXPECT_EQ(shell("ckptcheck run --help && ckptcheck --version"), 0);
  EXPECT_THAT(output, HasSubstr("Examples:"));
}

TEST_F(Cli, CutsReplaceACasesOwnAndShardsHoldEachCaseOnce) {
  EXPECT_EQ(shell("ckptcheck run restart/cuts --cuts all --json"), 0);
  EXPECT_EQ(json("counts/PASS"), "22");
  EXPECT_EQ(shell("ckptcheck run restart/cuts --cuts 9,4 --fault rng-not-restored --json"), 1);
  EXPECT_EQ(shell(json("cases/2/rerun") + " --json"), 1);
  EXPECT_EQ(json("cases/0/findings/0/step"), "9");
  EXPECT_EQ(shell("diff <(ckptcheck run --list | sort) <(for i in 1 2 3; do ckptcheck run --list --shard "
                  "$i/3; done | sort)"),
            0);
  EXPECT_EQ(shell("ckptcheck run restart/compiled_again --shard 2/2"), 77);
}

TEST_F(Cli, AKnownFailureMayFailAndMustNotPass) {
  scratch.write("mine/a.toml", kCase);
  const auto with = [&](const std::string& bugs, const std::string& entry) {
    fs::remove(scratch / "counter.sh");
    write_counter(bugs);
    scratch.write("t.toml", read_file(scratch / "t.toml") + "\n[known_failures]\n'mine/*' = " + entry);
    return shell("ckptcheck run mine --trainer t.toml --no-skip --json");
  };
  EXPECT_EQ(with("loses-rng", "'not saved'"), 0);
  EXPECT_EQ(json("cases/0/status"), "SKIP");
  EXPECT_EQ(json("cases/0/known_failure"), "not saved");
  EXPECT_EQ(json("cases/0/findings/1/component"), "rng");
  EXPECT_EQ(with("", "'not saved'"), 1);
  EXPECT_EQ(json("cases/0/findings/0/code"), "known_failure_passes");
  EXPECT_EQ(with("wrong-batch", "{ reason = 'not saved', component = 'rng' }"), 1);
  EXPECT_EQ(with("fails-at-once", "'not saved'"), 2);
}

TEST_F(Cli, AUsersTrainerGetsOnlyCasesThatRunItAndSharesTheirControl) {
  write_counter("");
  File::append(scratch / "t.toml").write("\nwritable = '.'\n");
  scratch.write("counted.sh", "echo $3 $4 >>runs; exec ./counter.sh \"$@\"");
  EXPECT_EQ(
      shell(
          "sed -i 's#./counter.sh#sh counted.sh#' t.toml; ckptcheck run restart --trainer t.toml --cuts all"),
      0);
  EXPECT_EQ(shell("grep -cx 12 runs"), 0);
  EXPECT_EQ(output, "1\n");
  EXPECT_EQ(shell("ckptcheck run --trainer t.toml --list"), 0);
  EXPECT_THAT(output, AllOf(HasSubstr("restart/cuts"), Not(HasSubstr("parity/")), Not(HasSubstr("reshard/")),
                            Not(HasSubstr("classification/direct_load"))));
}

TEST_F(Cli, InitWritesAValidFileForEachFrameworkAndOverwritesNone) {
  for (const std::string framework : {"pytorch", "trainer", "lightning", "accelerate", "torchrun"}) {
    EXPECT_EQ(
        shell(fmt::format("ckptcheck init --framework {0} -o a-{0} && ckptcheck run --list --trainer a-{0}",
                          framework)),
        0);
  }
  scratch.write("it's {out} $x.py",
                "import lightning\nTrainer()\nadd_argument('--output_dir')\nadd_argument(\"--max-steps\")");
  EXPECT_EQ(shell("ckptcheck init it*.py --json"), 0);
  EXPECT_EQ(json("framework"), "lightning");
  EXPECT_EQ(json("missing_flags/0"), "--stop");
  const TrainerFile made = read_trainer_file(scratch / "trainer.toml");
  EXPECT_EQ(fill(join(made.train, "|"), {{"out", "O"}}),
            "python|it's {out} $x.py|--output_dir|O|--max-steps|{total}|--stop|{stop}");
  EXPECT_THAT(made.ignore, testing::Contains("epoch"));
  EXPECT_EQ(shell("ckptcheck init accelerate"), 2);
  EXPECT_EQ(read_trainer_file(scratch / "trainer.toml").train, made.train);
}

TEST_F(Cli, OneBadFileDoesNotStopTheOthers) {
  scratch.write("mine/a.toml", kCase);
  scratch.write("mine/b.toml", "titel = 'x'");
  EXPECT_EQ(shell("ckptcheck run mine"), 2);
  EXPECT_THAT(output, AllOf(HasSubstr("mine/b.toml:1: unknown key \"titel\"; did you mean \"title\"?"),
                            HasSubstr("1 passed, 0 failed, 1 error")));
  EXPECT_EQ(shell("ckptcheck run mine --list"), 2);
  EXPECT_THAT(output, AllOf(HasSubstr("A title"), HasSubstr("ERROR mine/b.toml:1")));
  scratch.write("mine/b.toml", std::string("every_run.options.compil = true\n") + kCase);
  EXPECT_EQ(shell("ckptcheck run mine --list"), 2);
  EXPECT_THAT(output, HasSubstr("did you mean \"compile\"?"));
}

TEST_F(Cli, SkipsAreCountedAndCanBeForbidden) {
  write_counter("");
  EXPECT_EQ(shell("ckptcheck run parity --trainer t.toml"), 77);
  EXPECT_THAT(output, HasSubstr("The trainer file has no option \"plain\""));
  EXPECT_EQ(shell("ckptcheck run restart --trainer t.toml"), 0);
  EXPECT_EQ(shell("ckptcheck run restart --trainer t.toml --no-skip"), 1);
}

TEST_F(Cli, ATrainerThatDoesNotStartIsAnError) {
  write_counter("");
  fs::remove(scratch / "counter.sh");
  EXPECT_EQ(shell("ckptcheck run roundtrip/whole_state --trainer t.toml --json"), 2);
  EXPECT_EQ(json("cases/0/findings/0/code"), "not_started");
}

TEST_F(Cli, ATrainersOutputCannotDriveTheTerminal) {
  write_counter("raises");
  EXPECT_EQ(shell("ckptcheck run roundtrip/whole_state --trainer t.toml"), 1);
  EXPECT_THAT(output, AllOf(HasSubstr("KeyError: \\x1b[31mstep"), Not(HasSubstr("\033"))));
}

TEST_F(Cli, AFaultThatACaseMissesOrThatDoesNotExistIsNotCaught) {
  const auto check = [&](const std::string& fault) {
    scratch.write("a.toml", fmt::format("catches = ['{}']\n{}", fault, kCase));
    return shell("ckptcheck run a.toml --catches --json");
  };
  EXPECT_EQ(check("step-not-restored"), 0);
  EXPECT_EQ(json("cases/0/caught_by/component"), "step");
  EXPECT_EQ(check("wrapper-prefix-leak"), 1);
  EXPECT_EQ(json("cases/0/findings/0/code"), "fault_not_caught");
  EXPECT_EQ(check("no-such-fault"), 2);
}

TEST_F(Cli, AnInterruptEndsTheTrainerAndIsNoPass) {
  write_counter("hangs");
  EXPECT_EQ(shell("ckptcheck run roundtrip/whole_state --trainer t.toml --json & "
                  "until grep -qrs 'waiting for a lock' tmp; do sleep 0.05; done; kill -TERM $!; wait $!"),
            143);
  EXPECT_EQ(json("status"), "ERROR");
  EXPECT_EQ(json("cases/0/findings/0/code"), "interrupted");
}

TEST_F(Cli, ATerminalGetsProgressAndColourUnlessItIsDeclined) {
  EXPECT_EQ(shell("script -qec 'ckptcheck run parity -j 1' /dev/null"), 0);
  EXPECT_THAT(output, AllOf(HasSubstr("[1/"), HasSubstr("\033[1;32mPASS")));
  EXPECT_EQ(shell("NO_COLOR=1 script -qec 'ckptcheck run parity' /dev/null"), 0);
  EXPECT_THAT(output, Not(HasSubstr("\033[1;32m")));
}

TEST_F(Cli, CtestRunsACaseThatIsDroppedInWithoutReconfiguring) {
  scratch.write(
      "CMakeLists.txt",
      fmt::format("cmake_minimum_required(VERSION 3.25)\nproject(user NONE)\nenable_testing()\n"
                  "add_executable(ckptcheck::ckptcheck IMPORTED)\n"
                  "set_target_properties(ckptcheck::ckptcheck PROPERTIES IMPORTED_LOCATION \"{}\")\n"
                  "include(\"{}\")\nckptcheck_add_cases(cases CATCHES)\n",
                  program_path("ckptcheck").string(), source_path("cmake/AddCases.cmake").string()));
  scratch.write("cases/old/a.toml", kCase);
  ASSERT_EQ(shell("cmake -G Ninja -B build && ctest --test-dir build"), 0) << output;
  scratch.write("cases/new/b.toml", std::string("catches = ['optimizer-state-dropped']\n") + kCase);
  EXPECT_EQ(shell("ctest --test-dir build -L new"), 0);
  EXPECT_THAT(output, AllOf(HasSubstr(": new/b "), HasSubstr(": catches/new/b "), HasSubstr("out of 2")));
  scratch.write("cases/new/c.toml", "not toml");
  EXPECT_NE(shell("ctest --test-dir build"), 0);
  EXPECT_THAT(output, AllOf(HasSubstr("new/c (Failed)"), HasSubstr("1 tests failed out of 4")));
}

TEST_F(Cli, CaseAndTrainerFilesOfVersion1StillRun) {
  const fs::path folder = source_path("fixtures/formats/v1");
  const std::string line =
      shell_line({"ckptcheck", "run", folder, "--trainer", folder / "trainer.toml", "--no-skip"});
  EXPECT_EQ(shell(line), 0) << output;
  EXPECT_EQ(shell(line + " --catches"), 0) << output;
}

TEST_F(Cli, ACaseFileOfVersion1MayListAFaultByItsFormerName) {
  scratch.write("a.toml", std::string("catches = ['moments-dropped', 'lenient-load-drops-keys', "
                                      "'write-not-forwarded@n=1']\nmatrix.n = [1]\n"
                                      "every_run.options.seed = '{n}'\n") +
                              kCase);
  ASSERT_EQ(shell("ckptcheck run a.toml --list --json"), 0) << output;
  EXPECT_EQ(json("cases/0/catches/0"), "optimizer-state-dropped") << output;
  EXPECT_EQ(json("cases/0/catches/1"), "nonstrict-load-drops-keys");
  EXPECT_EQ(json("cases/0/catches/2"), "wrapper-attr-not-delegated");
}

TEST_F(Cli, TheFurtherKeysOfVersion1AndItsCatalogueStillRun) {
  const fs::path folder = source_path("fixtures/formats/v1-more");
  const std::string line = shell_line(
      {"ckptcheck", "run", folder / "case.toml", "--trainer", folder / "trainer.toml", "--no-skip"});
  EXPECT_EQ(shell(line + " --faults"), 0) << output;
  EXPECT_EQ(shell(line + " " + shell_line({folder / "crash.toml"})), 0) << output;
  EXPECT_EQ(shell(line + " --catches"), 0) << output;
}

}  // namespace
}  // namespace ckptcheck
