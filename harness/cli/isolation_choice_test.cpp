// Which method isolates a run on which machine, and what happens if none can.

#include "harness/cli/machine_test.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

class OldKernel : public MachineTest {};

TEST_P(OldKernel, TheReportSaysWhatTheKernelLacks) {
  ASSERT_EQ(shell(check), 0) << output;
  EXPECT_THAT(json("notes/0"), HasSubstr("lacks the mount calls of Linux 5.12"));
  EXPECT_THAT(json("notes/1"), HasSubstr("does not offer the Landlock of Linux 5.19"));
  settings("isolate = false");
  ASSERT_EQ(shell(check), 0) << output;
  EXPECT_THAT(output, testing::Not(HasSubstr("kernel")));
}

TEST_P(OldKernel, WithoutPtraceTheErrorNamesTheKernelThatOverlaysNeed) {
  EXPECT_EQ(shell(replaced(check, " -- ", " ptrace -- ")), 2);
  EXPECT_THAT(message(), HasSubstr("overlays are not available (they need Linux 5.12)"));
}

#ifdef __x86_64__
// Its registers look like those of any other call, and its number means another.
TEST_P(OldKernel, ACallOfAnotherArchitectureIsRefused) {
  scratch.write("mine/project/best.pt", "mine");
  const std::string call = shell_line({program_path("../tests/file_calls"), "unlink-as-i386", "."});
  scratch.write("best.pt", "");
  if (shell(call) != 0) GTEST_SKIP() << "this kernel runs no 32-bit calls";
  ASSERT_FALSE(fs::exists(scratch / "best.pt"));
  project_script(fmt::format("{} || tell $?; train", call));
  // The imitation's own filter would kill the program.
  settings("isolate = 'tracing'");
  ASSERT_EQ(shell(replaced(check, machine, "") + " --keep"), 0) << output;
  EXPECT_EQ(told("whole"), fmt::format("{}\n", ENOSYS));
  EXPECT_TRUE(fs::exists(scratch / "mine/project/best.pt"));
}
#endif

INSTANTIATE_TEST_SUITE_P(Machines, OldKernel, testing::Values("new_calls"), machine_name);

class Unprotected : public MachineTest {};

TEST_P(Unprotected, TheTrainerIsNotStartedUnlessItsFileAllowsThat) {
  project_script("echo toy >best.pt; train");
  EXPECT_EQ(shell(check), 2);
  EXPECT_EQ(verdict(), "ERROR not_isolated");
  EXPECT_THAT(message(), HasSubstr("tracing is not permitted"));
  EXPECT_FALSE(fs::exists(scratch / "mine/project/best.pt"));
  settings("isolate = false");
  EXPECT_EQ(shell(check), 0) << output;
}

INSTANTIATE_TEST_SUITE_P(Machines, Unprotected,
                         testing::Values("namespaces ptrace", "mounts ptrace landlock"), machine_name);

class Means : public MachineTest {};

TEST_P(Means, OverlaysAreUsedWhereTheyAreAllowedUnlessTheFileAsksForTracing) {
  if (shell("unshare -Urm mount -t tmpfs none tmp && stat -fc %T . | grep -v overlay") != 0)
    GTEST_SKIP() << "this machine allows no overlays";
  project_script("tell $(grep -c 'TracerPid:.0' /proc/self/status); train");
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("whole"), "1\n");
  settings("isolate = 'tracing'");
  ASSERT_EQ(shell(check + " --keep"), 0) << output;
  EXPECT_EQ(told("whole"), "0\n");
}

TEST_P(Means, AFailureThatTracingHidesForNoReasonThatItSawStillStands) {
  if (shell("unshare -Urm mount -t tmpfs none tmp && stat -fc %T . | grep -v overlay") != 0)
    GTEST_SKIP() << "this machine allows no overlays";
  project_script("[[ -n $CKPTCHECK_TRACER ]] || export BUGS=loses-rng; train");
  EXPECT_EQ(shell(check), 1) << output;
}

TEST_P(Means, AProjectWithAMountInsideItIsProtectedAndCanBeWritten) {
  if (shell("unshare -Urm mount -t tmpfs none tmp") != 0) GTEST_SKIP() << "this machine allows no mounts";
  scratch.write("mine/project/best.pt", "mine");
  fs::create_directory(scratch / "mine/project/data");
  project_script("echo toy >best.pt || :; echo toy >data/set; tell $(cat best.pt data/set); train");
  scratch.write("inner", "mount -t tmpfs none mine/project/data; echo mine >mine/project/data/set\n" + check +
                             " --keep && grep -q mine mine/project/data/set");
  ASSERT_EQ(shell("unshare -Urm bash inner"), 0) << output;
  EXPECT_EQ(told("whole"), "toy toy\n");
  EXPECT_EQ(read_file(scratch / "mine/project/best.pt"), "mine");
}

TEST_P(Means, AKeptCopyOfADamagedCheckpointHoldsNothingThatItLinksTo) {
  scratch.write("mine/assets/.env", "mine");
  scratch.write(
      "mine/project/t.toml",
      "train = 'bash script.sh {out} {total} {stop}'\nresume = 'bash script.sh {out} {total} {stop} "
      "{checkpoint}/last.json'\ncheckpoint = '{out}/ck'\ntotal = 12\noptions.verifies = ''");
  project_script(
      "mkdir -p \"$1/ck\"; ln -sfn \"$PROJECT/../assets\" \"$1/ck/assets\"; arguments[0]=$1/ck; resumed || "
      "train");
  shell(harness + "--only '*damage_is_refused*' --keep");
  shell("find tmp -path '*/source/*' -name assets -printf '%y'; find tmp -name .env");
  EXPECT_THAT(output, testing::MatchesRegex("l+"));
}

TEST_P(Means, AMistakeInTheSettingsIsNamed) {
  settings("isolate = 'false'");
  EXPECT_EQ(shell(check), 2);
  EXPECT_THAT(output, HasSubstr("t.toml:6: isolate: must be true or false"));
  settings("writable = ['$HOME/data']");
  EXPECT_EQ(shell(check), 2);
  EXPECT_THAT(output, HasSubstr("is not a plain path"));
}

INSTANTIATE_TEST_SUITE_P(Machines, Means, testing::Values(""), machine_name);

}  // namespace
}  // namespace ckptcheck
