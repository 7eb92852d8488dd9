#include <gmock/gmock.h>

#include "harness/cli/script_test.h"
#include "harness/launch/command.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

class KeptFolder : public ScriptTest {
 protected:
  // Runs one case, moves its folder, removes all else that it used, and judges the folder again.
  void expect_the_same_again(const std::string& command, int code) {
    ASSERT_EQ(shell(command + " --work work"), code) << output;
    const fs::path kept = json("cases/0/folder");
    Value first = parse_json(replaced(output, kept.native(), "FOLDER"), {});
    ASSERT_EQ(shell(fmt::format("cp -r '{}' moved && rm -rf work ./*.sh ./*.toml", kept.string())), 0);

    const std::string listing = "find moved -printf '%p %s %T@\\n' | sort";
    ASSERT_EQ(shell(listing + " >before"), 0);
    EXPECT_EQ(shell("ckptcheck judge moved --json"), code) << output;
    EXPECT_EQ(json("cases/0/folder"), scratch / "moved");
    Value again = parse_json(
        replaced(replaced(output, kept.native(), "FOLDER"), (scratch / "moved").native(), "FOLDER"), {});
    first["seconds"] = again["seconds"];
    EXPECT_EQ(to_json(again, 1), to_json(first, 1));
    EXPECT_EQ(shell(listing + " | diff before -"), 0) << output;
  }
};

TEST_F(KeptFolder, AFailureIsJudgedTheSameAfterAMove) {
  expect_the_same_again("BUGS='loses-best saves-metadata no-trace' " + run, 1);
}

TEST_F(KeptFolder, SoIsACutThatMoved) {
  scratch.write("t.toml", replaced(kTrainer, "{stop}", "12"));
  expect_the_same_again("BUGS='saves-often loses-rng' " + run, 1);
}

TEST_F(KeptFolder, SoIsALogFromWhichASecretWasMasked) {
  script("train; echo \"{\\\"key\\\": \\\"$MY_TOKEN\\\"}\" >>\"$metrics\"");
  expect_the_same_again("MY_TOKEN=x7Qk29fLm3Zp81Rt BUGS=no-trace " + run + " --keep", 0);
  EXPECT_EQ(shell("grep -r x7Qk29 moved"), 1) << output;
}

TEST_F(KeptFolder, SoIsAResumeThatCrashed) { expect_the_same_again("BUGS=raises " + run, 1); }

TEST_F(KeptFolder, SoIsARunWhoseTraceCannotBeRead) {
  script("train; ! resumed || echo '{' >>\"$CKPTCHECK_TRACE\"");
  ASSERT_EQ(shell(run), 2);
  const std::string said = message();
  EXPECT_EQ(shell(shell_line({"ckptcheck", "judge", "--json", json("cases/0/folder")})), 2);
  EXPECT_EQ(message(), said);
}

TEST_F(KeptFolder, SoIsAKnownFailure) {
  scratch.write("t.toml", kTrainer + std::string("[known_failures]\n'*' = 'not yet'"));
  expect_the_same_again("BUGS=loses-rng " + run + " --keep", 0);
}

TEST_F(KeptFolder, SoIsACaseWithFilesOfItsOwn) {
  expect_the_same_again("ckptcheck run parity/five_steps --only '*false' --json --keep", 0);
}

TEST_F(KeptFolder, SoAreCrashStates) {
  expect_the_same_again("ckptcheck run crash/kill --fault in-place-overwrite --crash-budget 6 --json", 1);
}

TEST_F(KeptFolder, SoAreWriteErrors) {
  expect_the_same_again("ckptcheck run crash/write-error --crash-budget 3 --json --keep", 0);
}

TEST_F(KeptFolder, ItIsTheEvidenceThatIsJudgedAndNotAStoredVerdict) {
  ASSERT_EQ(shell(run + " --keep"), 0);
  const std::string folder = shell_line({json("cases/0/folder")});
  EXPECT_EQ(
      shell(fmt::format(
          "sed -i 's/\"ema\": 0/\"ema\": 1/' {0}/runs/second/out/last.json; ckptcheck judge {0}", folder)),
      2);
  EXPECT_THAT(output, HasSubstr("whole.again/record.jsonl: is missing"));
}

TEST_F(KeptFolder, AnotherFolderIsRefusedWithTheOneToGive) {
  ASSERT_EQ(shell("BUGS=loses-rng " + run), 1);
  const fs::path kept = json("cases/0/folder");
  EXPECT_EQ(shell(shell_line({"ckptcheck", "judge", kept.parent_path()})), 2);
  EXPECT_THAT(errors(), HasSubstr("such as " + kept.string()));
  EXPECT_EQ(
      shell(fmt::format("sed -i 's/\"version\": *1/\"version\": 2/' {0}/case.jsonl; ckptcheck judge {0}",
                        shell_line({kept}))),
      2);
  EXPECT_THAT(errors(), HasSubstr("version 1, not 2"));
}

TEST_F(KeptFolder, OfVersion1IsStillJudged) {
  EXPECT_EQ(shell(shell_line({"ckptcheck", "judge", "--json", source_path("fixtures/formats/v1-kept")})), 1);
  EXPECT_EQ(verdict(), "FAIL diverged");
  EXPECT_EQ(json("cases/0/findings/0/key"), "best");
}

TEST_F(KeptFolder, WithExperimentsOfVersion1GivesTheirCause) {
  EXPECT_EQ(
      shell(shell_line({"ckptcheck", "judge", "--json", source_path("fixtures/formats/v1-experiments")})), 1);
  EXPECT_EQ(json("causes/0/key") + " " + json("causes/0/step") + " " + json("causes/0/verified"),
            "waited 50 true");
}

}  // namespace
}  // namespace ckptcheck
