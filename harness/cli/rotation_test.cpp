// The built-in cases about rotation, on trainers that also keep their best checkpoint.

#include <gmock/gmock.h>

#include "harness/cli/shell_test.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

class Rotation : public ShellTest {
 protected:
  Rotation() {
    fs::copy_file(source_path("fixtures/trainers/rotator.sh"), scratch / "rotator.sh");
    scratch.write(
        "t.toml",
        "train = 'bash rotator.sh {out} {stop} none'\nresume = 'bash rotator.sh {out} {stop} {checkpoint}'\n"
        "checkpoint = '{out}/step-{step}.json'\nmetrics = '{out}/metrics.jsonl'\ntotal = 12\n"
        "[options]\nsave_every = '--every {value}'\nkeep_last = '--keep {value}'\n");
  }

  // The status, and the first finding's code. `best` has the steps at which the score improves.
  std::string verdict(const std::string& ways, const std::string& best,
                      const std::string& which = "saving/rotation --only '*=false'") {
    shell(fmt::format("WAYS='{}' BEST='{}' ckptcheck run {} --trainer t.toml --json", ways, best, which));
    const std::string status = json("cases/0/status");
    return status == "PASS" ? status : status + " " + json("cases/0/findings/0/code");
  }
};

TEST_F(Rotation, TheBestMayStayBesideTheLastTwoOrInPlaceOfTheOlder) {
  for (const std::string way : {"names-step", "names-path", "links", "writes-text", "best-has-lowest-loss"}) {
    EXPECT_EQ(verdict("spares-best " + way, "3"), "PASS") << way;
    EXPECT_EQ(verdict("spares-best best-counts " + way, "2 7"), "PASS") << way;
    EXPECT_THAT(json("cases/0/notes/0"), HasSubstr("also keeps the checkpoint of step 7"));
  }
  EXPECT_EQ(verdict("names-three", ""), "PASS");
}

TEST_F(Rotation, TheBestMayBeAnyStep) {
  for (const char* best : {"1", "4", "2 10", "11", "12"})
    EXPECT_EQ(verdict("spares-best names-step", best), "PASS") << best;
}

TEST_F(Rotation, OneThatIsNotNamedMayStayIfAnUnbrokenRunKeepsItToo) {
  EXPECT_EQ(verdict("spares-best", "4"), "PASS");
  EXPECT_EQ(verdict("spares-best", "10"), "PASS");
  EXPECT_EQ(verdict("spares-source", ""), "FAIL checkpoint_left");
}

TEST_F(Rotation, KeepingTheBestExcusesNoOtherLeftover) {
  for (const std::string way : {"rotates-nothing", "forgets", "spares-source", "off-by-one"}) {
    EXPECT_EQ(verdict(way, "3"), "FAIL checkpoint_left") << way;
    EXPECT_EQ(verdict("spares-best names-step " + way, "3"), "FAIL checkpoint_left") << way;
  }
  EXPECT_EQ(verdict("rotates-nothing names-all", ""), "FAIL checkpoint_left");
  EXPECT_EQ(verdict("off-by-one names-step", "4 10"), "FAIL checkpoint_left");
}

TEST_F(Rotation, KeepingTheBestExcusesNoOtherLoss) {
  EXPECT_THAT(verdict("spares-best names-step deletes-newest", "3"), testing::StartsWith("FAIL"));
  // This leaves steps 9 and 12, as Trainer does if 9 is its best.
  EXPECT_EQ(verdict("spares-best best-counts counts-patience", "9"), "FAIL checkpoint_lost");
  EXPECT_EQ(verdict("sorts-as-text", ""), "FAIL checkpoint_lost");
  EXPECT_EQ(verdict("sorts-as-text names-step", "9"), "FAIL checkpoint_left");  // step 8
}

TEST_F(Rotation, AResumeMustSpareTheBestThatAnUnbrokenRunSpares) {
  EXPECT_EQ(verdict("spares-best names-step forgets-best", "2"), "FAIL checkpoint_lost");
  EXPECT_THAT(json("cases/0/findings/0/message"), HasSubstr("does not leave step-2.json"));
  EXPECT_THAT(output, HasSubstr("removed the best checkpoint, of step 2"));
}

TEST_F(Rotation, ACaseThatDoesNotAllowForTheBestStillWantsExactlyItsSteps) {
  scratch.write(
      "case.toml",
      "[runs.a]\noptions = { save_every = 1, keep_last = 2 }\n[[expect]]\nrun = 'a'\nleaves = [11, 12]");
  EXPECT_EQ(verdict("spares-best names-step", "3", "case.toml"), "FAIL checkpoint_left");
}

TEST_F(Rotation, AFailedSaveMustLeaveTheOneBeforeItAndNotOnlyTheBest) {
  const std::string which = "saving/rotation_outlives_a_failure";
  EXPECT_EQ(verdict("spares-best names-step", "3", which), "PASS");
  EXPECT_EQ(verdict("spares-best", "3", which), "PASS");
  EXPECT_EQ(verdict("spares-best names-step rotates-first", "3", which), "FAIL checkpoint_lost");
}

TEST_F(Rotation, ATrainerThatEndsWithItsBestAloneSkipsTheCasesThatKeepOne) {
  scratch.write("t.toml", read_file(scratch / "t.toml") + "[env]\nEVERY = '1'\n");
  for (const char* which : {"saving/rotation_outlives_a_failure", "crash/rotation --only '*kill'"}) {
    EXPECT_EQ(verdict("spares-best names-step ends-with-best", "3", which), "SKIP skipped");
    EXPECT_THAT(json("cases/0/findings/0/message"), HasSubstr("ends with its best, of step 3"));
  }
}

}  // namespace
}  // namespace ckptcheck
