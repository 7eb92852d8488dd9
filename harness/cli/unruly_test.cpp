#include <gmock/gmock.h>

#include "harness/cli/script_test.h"
#include "harness/launch/log.h"
#include "testing/caps.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;
using testing::Not;

// A daemon with no parent, no session and no environment of the run's, which holds its log.
constexpr const char* kDaemon =
    "(env -i setsid /bin/sh -c 'echo $$ >>pids; : >up; exec /bin/sleep 600' &)\n"
    "until [ -e up ]; do sleep 0.01; done; rm up\n";

class Unruly : public ScriptTest {
 protected:
  // The test's own shell is cleaned up after too, so the survivors are looked for before it ends.
  int finish(const std::string& line) {
    const int code =
        shell(fmt::format(": >pids; {}; code=$?; for p in $(<pids); do grep -s '^State:.[^Z]' "
                          "/proc/$p/status; done >alive; exit $code",
                          line));
    EXPECT_EQ(read_file(scratch / "alive"), "") << line;
    return code;
  }

  bool left_no_folder() const { return fs::is_empty(scratch / "tmp"); }
};

TEST_F(Unruly, AResumeThatHangsFailsAlsoIfItIsDeafOrStopped) {
  for (const char* hang : {"trap '' TERM; sleep 600", "kill -STOP $$"}) {
    script(fmt::format("resumed && {{ {} {}; }}; train", kDaemon, hang));
    scratch.write("case.toml",
                  std::string(kRuns) + "timeout = 0.5\n[[expect]]\nrun = 'second'\ncontinues = 'whole'");
    EXPECT_EQ(finish(run), 1);
    EXPECT_EQ(verdict(), "FAIL timed_out");
  }
}

TEST_F(Unruly, DaemonsDoNotOutliveTheirRunOrChangeItsVerdict) {
  script(std::string("for p in $(<pids); do ((p == $$)) || ! kill -0 $p || exit 9; done\n") + kDaemon +
         "train");
  EXPECT_EQ(finish(run), 0) << output;
  EXPECT_TRUE(left_no_folder());
}

TEST_F(Unruly, AProcessThatAServerStartedForARunIsEndedWithIt) {
  script("echo $CKPTCHECK_RUN >&3; read -r _ <&4; train");
  EXPECT_EQ(finish("mkfifo requests answers; exec 3<>requests 4<>answers; while read -r mark <&3; do "
                   "CKPTCHECK_RUN=$mark sh -c 'echo $$ >>pids; echo >&4; exec sleep 600' & done & " +
                   run),
            0);
}

TEST_F(Unruly, AFloodOfOutputCostsNeitherTheVerdictNorTheDisk) {
  script("resumed && { echo first; yes $(seq -s- 25) | head -c 200M; echo; echo last; }; train");
  EXPECT_EQ(finish(capped(run + " --keep")), 0);
  const fs::path log = fs::path(json("cases/0/folder")) / "runs/second/log.txt";
  EXPECT_LT(fs::file_size(log), kLongestLog + 100);
  EXPECT_EQ(log_tail(log, 1), "last");
  EXPECT_THAT(read_file(log),
              testing::AllOf(testing::StartsWith("first\n"), HasSubstr("left out 136.0 MiB")));
}

TEST_F(Unruly, AnEndlessFloodIsAHang) {
  script("resumed && exec cat /dev/zero; train");
  scratch.write("case.toml",
                std::string(kRuns) + "timeout = 0.5\n[[expect]]\nrun = 'second'\ncontinues = 'whole'");
  EXPECT_EQ(finish(capped(run)), 1);
  EXPECT_EQ(verdict(), "FAIL timed_out");
}

TEST_F(Unruly, WhatMayHaveBeenSaidInTheLostMiddleOfALogIsNotJudged) {
  script(
      "resumed || exec ./counter.sh \"$@\"; flood() { truncate -s +40M /dev/stdout; }; flood; echo 'bad "
      "error'; flood; exit $CODE");
  expect("refuses = 'bad'");
  EXPECT_EQ(finish("CODE=1 " + run), 3);
  EXPECT_THAT(message(), HasSubstr("log.txt is longer than 64.0 MiB"));
  expect("complains_more_than = 'whole'");
  EXPECT_EQ(finish("CODE=0 " + run), 3);
}

TEST_F(Unruly, DataThatIsNamedLikeALogSaysNothing) {
  expect("complains_more_than = 'whole'");
  script(R"(train; truncate -s 70M "$1/log_probs.bin"; ! resumed || echo 'error: the save failed')");
  EXPECT_EQ(finish(run), 0);
  script(R"(train; ! resumed || printf 'error\0' >"$1/log_probs.bin")");
  EXPECT_EQ(finish(run), 1);
}

TEST_F(Unruly, ARunThatFloodsItsTraceOrItsMetricsIsEnded) {
  for (const char* file : {"$CKPTCHECK_TRACE", "$CKPTCHECK_TRACE.1", "$metrics"}) {
    script(fmt::format("resumed && truncate -s 20G \"{}\" && sleep 600; train", file));
    EXPECT_EQ(finish(capped(run)), 2);
    EXPECT_THAT(message(), HasSubstr("Run \"second\" wrote more than 512.0 MiB into"));
    EXPECT_EQ(shell("find tmp -size +2M"), 0);
    EXPECT_EQ(output, "");
  }
}

TEST_F(Unruly, DeathInTheMiddleOfALineIsAFailedResumeAndNoRefusal) {
  for (const char* file : {"$CKPTCHECK_TRACE", "$metrics"}) {
    const std::string torn = fmt::format(R"(printf '{{"step": 6, "lo' >>"{}")", file);
    expect("continues = 'whole'");
    script(fmt::format("resumed && {} && kill -KILL $$; train", torn));
    EXPECT_EQ(finish(run), 1);
    EXPECT_EQ(verdict(), "FAIL resume_failed");
    script(fmt::format("train; ! resumed || {}", torn));
    EXPECT_EQ(finish(run), 2);
    EXPECT_THAT(message(), testing::ContainsRegex("jsonl:[0-9]+: not valid JSON: .*missing closing quote"));
    expect("refuses = true");
    script(fmt::format("resumed && {} && exit 1; train", torn));
    EXPECT_EQ(finish(run), 3);
    EXPECT_THAT(message(), HasSubstr("died in the middle of a line"));
  }
}

TEST_F(Unruly, ASignalToTheHarnessLeavesNoProcessNoFolderAndNoPass) {
  script(fmt::format("resumed && {{ {} : >hangs; sleep 600; }}; train", kDaemon));
  for (const auto& [signal, code] :
       {std::pair{"-INT ", 130}, {"-TERM ", 143}, {"-HUP ", 129}, {"-KILL ", 137}, {"-KILL -- -", 137}}) {
    // The pipe ends when all of the harness's own processes have.
    EXPECT_EQ(finish(fmt::format("rm -f hangs; (env --default-signal setsid {} --report report & until [ -e "
                                 "hangs ]; do sleep 0.01; done; "
                                 "kill {}$!; wait $!) | cat; (exit ${{PIPESTATUS[0]}})",
                                 run, signal)),
              code);
    EXPECT_TRUE(left_no_folder()) << signal;
    EXPECT_EQ(*read_json(scratch / "report/report.json").find("status"), "ERROR");
  }
}

TEST_F(Unruly, AnInterruptGivesTheReasonAndTheFolderOfAnEarlierFailure) {
  fs::copy_file(scratch / "case.toml", scratch / "later.toml");
  script("[[ $1 == *later* ]] && : >hangs && sleep 600; resumed && exit 1; train");
  EXPECT_EQ(finish("ckptcheck run case.toml later.toml --trainer t.toml -j 1 & until [ -e hangs ]; do sleep "
                   "0.01; done; kill $!; wait $!"),
            143);
  EXPECT_THAT(output, HasSubstr("interrupted\nkept: " + entries_now(scratch / "tmp").at(0).string() + "\n"));
  EXPECT_THAT(output, HasSubstr("Run \"second\" exited with code 1."));
  EXPECT_THAT(output, HasSubstr("rerun: ckptcheck run case.toml"));
  EXPECT_THAT(output, Not(HasSubstr("later")));
}

TEST_F(Unruly, AnInterruptGivesTheCrashStatesThatHaveFailedSoFar) {
  script(R"sh([[ -e broke ]] && : >hangs && sleep 600; resumed && [[ ! -s $4 ]] && : >broke && exit 1
              train; state=$(<"$1/last.json"); echo "$state" >"$1/last.json")sh");
  EXPECT_EQ(finish("ckptcheck run crash/kill --trainer t.toml & until [ -e hangs ]; do sleep 0.01; done; "
                   "kill $!; wait $!"),
            143);
  EXPECT_THAT(output, HasSubstr("last.json is truncated before its replacement is complete"));
}

TEST_F(Unruly, OutputThatCannotBeWrittenIsNoSuccess) {
  for (const char* output_to : {">/dev/full", ">&-"}) {
    EXPECT_EQ(finish(fmt::format("ckptcheck run case.toml --trainer t.toml {}", output_to)), 2);
    EXPECT_THAT(errors(), HasSubstr("cannot write to standard output"));
  }
  EXPECT_EQ(finish("ckptcheck run absent --json >/dev/full 2>&1"), 2);
  EXPECT_EQ(finish("exec 3> >(:); wait $!; ckptcheck run case.toml --trainer t.toml >&3"), 2);
  EXPECT_TRUE(left_no_folder());
}

TEST_F(Unruly, AReportThatCannotBeWrittenCostsNoVerdictAndLeavesNoOldPass) {
  ASSERT_EQ(finish(run + " --report report"), 0);
  // The page is larger than this limit.
  EXPECT_EQ(finish("(ulimit -f 2; " + run + " --report report)"), 2);
  EXPECT_THAT(json("error"), HasSubstr("index.html: cannot write: File too large"));
  EXPECT_EQ(read_file(scratch / "report/junit.xml"), "");
  EXPECT_EQ(entries_now(scratch / "report").size(), 4);

  script("resumed && : >waits && until [ -e linked ]; do sleep 0.01; done; train");
  EXPECT_EQ(finish(run + " --report late & until [ -e waits ]; do sleep 0.01; done; ln -sf /dev/full "
                         "late/index.html; : >linked; wait $!"),
            2);
  EXPECT_EQ(json("status"), "ERROR");
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(errors(), testing::StartsWith("error: late/index.html: it is a link"));
  EXPECT_THAT(read_file(scratch / "late/report.json"), Not(HasSubstr("PASS")));
}

TEST_F(Unruly, AResumeThatLacksRoomHasNotFailed) {
  script("resumed && { echo state >/dev/full; exit 1; }; train");
  EXPECT_EQ(finish("LC_ALL=C " + run), 2);
  EXPECT_EQ(verdict(), "ERROR no_room");
  script("resumed && exec head -c 9M /dev/zero >\"$1/large\"; train");
  EXPECT_EQ(finish("(ulimit -c 0 -f 8192; " + run + ")"), 2);
  EXPECT_THAT(message(), HasSubstr("ulimit -f"));
  EXPECT_TRUE(left_no_folder());
}

TEST_F(Unruly, AResumeThatLacksRoomHasRefusedNothing) {
  script("resumed && { echo state >/dev/full; exit 1; }; train");
  for (const char* expectation :
       {"refuses = true", "fails = 'write error'", "complains_more_than = 'whole'"}) {
    expect(expectation);
    EXPECT_EQ(finish("LC_ALL=C " + run), 2) << expectation;
    EXPECT_EQ(verdict(), "ERROR no_room");
  }
  expect("refuses = 'No space left'");
  EXPECT_EQ(finish("LC_ALL=C " + run), 0);
}

TEST_F(Unruly, AComplaintThatSoundRunsMakeTooExcusesNoFailure) {
  const std::string warning = "echo \"[$$] cannot watch $1: No space left on device\"; ";
  script(warning + "resumed && exit 1; train");
  EXPECT_EQ(finish(run), 1);
  EXPECT_EQ(verdict(), "FAIL resume_failed");
  script(warning + "resumed && { echo state >/dev/full; exit 1; }; train");
  EXPECT_EQ(finish("LC_ALL=C " + run), 2);
  EXPECT_EQ(verdict(), "ERROR no_room");
}

TEST_F(Unruly, AFullDiskIsAnErrorEvenIfTheTrainerSaysNothing) {
  if (shell("unshare -Urm mount -t tmpfs none tmp") != 0)
    GTEST_SKIP() << "no file system can be mounted here";
  const std::string on_small_disk = fmt::format(
      "unshare -Urm sh -c 'mount -t tmpfs -o size=4M,nr_inodes=400 none tmp; {}; code=$?; ls tmp >left; exit "
      "$code'",
      run);
  EXPECT_EQ(finish(on_small_disk), 0);
  for (const char* expectation : {"continues = 'whole'", "refuses = true"}) {
    expect(expectation);
    script("resumed && { cat /dev/zero >\"$1/large\" 2>&-; exit 1; }; train");
    EXPECT_EQ(finish(on_small_disk), 2);
    EXPECT_EQ(verdict(), "ERROR no_room");
    EXPECT_EQ(read_file(scratch / "left"), "");
  }
  script("resumed && { for i in {1..500}; do : >\"$1/$i\"; done 2>&-; exit 1; }; train");
  EXPECT_EQ(finish(on_small_disk), 2);
  EXPECT_EQ(verdict(), "ERROR no_room");
}

TEST_F(Unruly, TwoHarnessesAtOnceEachHaveTheirOwnVerdictAndOneWholeReport) {
  script(
      "resumed && { : >\"ready$BUGS\"; until [ -e ready ] && [ -e readyloses-rng ]; do sleep 0.01; done; }; "
      "train");
  EXPECT_EQ(
      finish(fmt::format(
          "BUGS=loses-rng {0} --report report >other & {0} --report report; mine=$?; wait $!; (exit $mine$?)",
          run)),
      1);
  EXPECT_EQ(verdict(), "PASS");
  const std::string report = read_file(scratch / "report/report.json");
  EXPECT_THAT(report, testing::AnyOf(output, read_file(scratch / "other")));
  for (const char* file : {"junit.xml", "summary.md", "index.html"})
    EXPECT_EQ(read_file(scratch / "report" / file).find("RNG state") == std::string::npos, report == output)
        << file;
  EXPECT_EQ(entries_now(scratch / "tmp").size(), 1);  // the failure's
}

TEST_F(Unruly, ACheckpointThatIsMadeReadOnlyIsRemovedToo) {
  script("train; mkdir -p \"$1/locked$3\"; : >\"$1/locked$3/file\"; chmod -R a-w \"$1/locked$3\"");
  const std::string as_a_user = shell("unshare -U true") == 0 ? "unshare -U --map-user=1000 " : "";
  EXPECT_EQ(finish(as_a_user + run), 0) << output << errors();
  EXPECT_TRUE(left_no_folder());
}

TEST_F(Unruly, AWorkingFolderThatCannotBeMadeIsNamed) {
  EXPECT_EQ(shell("TMPDIR=absent " + run), 2);
  EXPECT_THAT(json("error"), HasSubstr("TMPDIR: No such file"));
  EXPECT_EQ(shell(run + " --work t.toml/x"), 2);
  EXPECT_THAT(json("error"), HasSubstr("t.toml/x: cannot make the working folder"));
}

}  // namespace
}  // namespace ckptcheck
