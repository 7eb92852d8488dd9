#include <gmock/gmock.h>

#include "harness/cli/script_test.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

// The checkpoint of each run is 2 MiB, and the runs say in `started` that they began.
class Disk : public ScriptTest {
 protected:
  Disk() { script(R"(echo "$3" >>started; train; printf '%2097152s' >>"$1/last.json")"); }

  int on_tmpfs(const std::string& size, const std::string& command) {
    scratch.write("started", "");
    return shell(fmt::format("unshare -Urm sh -c 'mount -t tmpfs -o size={} none tmp; {}'", size, command));
  }
  bool can_mount() { return on_tmpfs("1M", "true") == 0; }
  std::string started() const { return read_file(scratch / "started"); }

  fs::path kept(const std::string& run_name, const std::string& file) const {
    return fs::path(json("cases/0/folder")) / "runs" / run_name / file;
  }
};

TEST_F(Disk, ASuiteThatCannotFitIsRefusedAfterOneRunAndOneThatJustFitsPasses) {
  if (!can_mount()) GTEST_SKIP() << "no file system can be mounted here";
  EXPECT_EQ(on_tmpfs("5M", run), 2);
  EXPECT_EQ(verdict(), "ERROR no_room");
  EXPECT_THAT(message(), HasSubstr("A checkpoint takes 2.0 MiB, and the runs need at least 6.0 MiB"));
  EXPECT_EQ(started(), "12\n");
  EXPECT_EQ(on_tmpfs("8M", run), 0) << output;
}

TEST_F(Disk, EveryCheckpointThatARunKeepsCounts) {
  if (!can_mount()) GTEST_SKIP() << "no file system can be mounted here";
  std::string trainer = kTrainer;
  scratch.write("t.toml", trainer.replace(trainer.find("last.json"), 4, "{step}") + "writable = '.'\n");
  script(R"(echo "$3" >>started; BUGS='saves-often numbers-saves' train
for file in "$1"/0*.json; do (($(stat -c %s "$file") > 1000)) || printf '%1048576s' >>"$file"; done)");
  EXPECT_EQ(on_tmpfs("4500K", run), 2);
  EXPECT_THAT(message(), HasSubstr("at least 5.0 MiB"));
  EXPECT_EQ(started(), "12\n");
}

TEST_F(Disk, KeptFoldersCountTogetherAndCasesWaitForEachOthersSpace) {
  if (!can_mount()) GTEST_SKIP() << "no file system can be mounted here";
  for (const char* name : {"second.toml", "third.toml"}) fs::copy_file(scratch / "case.toml", scratch / name);
  const std::string three = run + " second.toml third.toml --jobs 3";
  EXPECT_EQ(on_tmpfs("8M", three), 0) << output;
  EXPECT_THAT(output, HasSubstr("Fewer cases ran at once"));
  EXPECT_EQ(on_tmpfs("8M", three + " --keep"), 2);
  EXPECT_THAT(json("cases/2/findings/0/remedy"), HasSubstr("Without --keep"));
  EXPECT_EQ(started(), "12\n");
}

TEST_F(Disk, AResumeIsNotStartedIfItsParentsFilesCannotBeCopied) {
  if (!can_mount()) GTEST_SKIP() << "no file system can be mounted here";
  script(R"(echo "$3" >>started; train; (($3 != 5)) || head -c 4M /dev/zero >"$1/data")");
  EXPECT_EQ(on_tmpfs("7M", run), 2);
  EXPECT_THAT(message(), HasSubstr("Run \"second\" was not started, since it needs at least 4.0 MiB"));
  EXPECT_EQ(started(), "12\n5\n");
}

TEST_F(Disk, AResumeThatFailsInSilenceWhereNoCheckpointFitsIsNotBlamed) {
  if (!can_mount()) GTEST_SKIP() << "no file system can be mounted here";
  script(R"(if resumed; then cat /dev/zero >tmp/other 2>&-; truncate -s -1M tmp/other; exit 1; fi
train; printf '%2097152s' >>"$1/last.json")");
  EXPECT_EQ(on_tmpfs("12M", run), 2) << output;
  EXPECT_EQ(verdict(), "ERROR no_room");
}

TEST_F(Disk, OnlyAFileThatAResumeLeftAsItWasIsSharedAndOnlyOnceTheResumeIsOver) {
  script(R"(cd "$1"; if resumed; then
  stat -c %h same >../../../links; touch -r edited time; printf x 1<>edited; touch -r time edited; rm time
else
  mkdir folder; for name in same edited folder/same; do head -c 1M /dev/zero >$name; done; touch -d 2001-01-01 folder
fi; cd -; train)");
  shell(run + " --keep");
  EXPECT_EQ(read_file(scratch / "tmp/links"), "1\n");
  for (const char* name : {"out/same", "out/folder/same"})
    EXPECT_TRUE(fs::equivalent(kept("first", name), kept("second", name))) << name;
  EXPECT_EQ(fs::last_write_time(kept("second", "out/folder")),
            fs::last_write_time(kept("first", "out/folder")));
  EXPECT_EQ(read_file(kept("first", "out/edited")).front(), '\0');
  EXPECT_EQ(read_file(kept("second", "out/edited")).front(), 'x');
}

// A copy of the 150 MiB would not fit on the smallest disk that XFS allows.
TEST_F(Disk, WithReflinksAResumeTakesNoSpaceAndCannotChangeItsParentsFiles) {
  const std::string on_xfs = "unshare -m sh -c 'mount -o loop disk tmp && {}'";
  if (shell("truncate -s 300M disk; PATH=$PATH:/usr/sbin; mkfs.xfs -q disk && " +
            fmt::format(fmt::runtime(on_xfs), "true")) != 0)
    GTEST_SKIP() << "no XFS can be mounted here";
  script(R"(train; if resumed; then printf x 1<>"$1/data"; head -qc 1 "$1"/{../runs/first/out,.}/data >seen
elif (($3 == 5)); then { printf o; head -c 150M /dev/zero; } >"$1/data"; fi; ! resumed || rm "$1/data")");
  EXPECT_EQ(shell(fmt::format(fmt::runtime(on_xfs), run)), 0) << output;
  EXPECT_EQ(read_file(scratch / "seen"), "ox");
}

}  // namespace
}  // namespace ckptcheck
