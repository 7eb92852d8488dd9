// What the reports say of a trainer that has no {stop}, and saves after steps 4, 8 and 12.

#include <gmock/gmock.h>

#include "harness/cli/shell_test.h"

namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class ReportedCuts : public ShellTest {
 protected:
  ReportedCuts() {
    fs::copy_file(source_path("fixtures/trainers/counter.sh"), scratch / "counter.sh");
    trainer("steps_per_epoch = 5");
  }

  void trainer(const std::string& more) {
    scratch.write("t.toml",
                  "train = 'bash counter.sh {out} {total} 12'\nresume = 'bash counter.sh {out} {total} 12 "
                  "{checkpoint}'\n"
                  "checkpoint = '{out}/last.json'\nmetrics = '{out}/metrics.jsonl'\ntotal = 12\n" +
                      more);
  }

  int run(const std::string& arguments, const std::string& bugs = "") {
    return shell(fmt::format("BUGS='saves-often {}' ckptcheck run --trainer t.toml {}", bugs, arguments));
  }

  const std::string name = "restart/cuts@cut=epoch_end,compile=false";
  const std::string epoch_end = "restart/cuts --only " + name;
};

TEST_F(ReportedCuts, EveryReportNamesAPassAfterTheCutThatWasTested) {
  ASSERT_EQ(run(epoch_end + " --report report"), 0) << output;
  const std::string summary = "cut at step 8, inside an epoch; not tested: cut=epoch_end (step 5)";
  EXPECT_THAT(output,
              AllOf(HasSubstr("PASS  restart/cuts@cut=8,compile=false  (" + summary), Not(HasSubstr(name)),
                    HasSubstr("own saves instead: epoch_end (step 5). To test")));
  const std::string label = "restart/cuts@cut=8,compile=false (instead of cut=epoch_end)";
  const std::string title = "A run that is cut at 8 starts after that step and continues bit for bit";
  EXPECT_THAT(read_file(scratch / "report/junit.xml"),
              AllOf(HasSubstr("name=\"" + label + "\""), HasSubstr(title), HasSubstr(summary)));
  EXPECT_THAT(read_file(scratch / "report/index.html"),
              AllOf(HasSubstr(label), HasSubstr(title), HasSubstr(summary)));
  EXPECT_THAT(read_file(scratch / "report/summary.md"), HasSubstr(summary));

  output = read_file(scratch / "report/report.json");
  EXPECT_EQ(json("cases/0/name"), name);
  EXPECT_EQ(json("cases/0/tested_as"), "restart/cuts@cut=8,compile=false");
  EXPECT_EQ(json("cases/0/title"), title);
  EXPECT_EQ(json("cases/0/moved_cuts/0/asked_step"), "5");
  EXPECT_EQ(json("cases/0/moved_cuts/0/step"), "8");
}

TEST_F(ReportedCuts, TheStepIsFoundWithoutATraceToo) {
  for (const char* bugs : {"no-trace", "no-trace counts-from-zero"}) {
    ASSERT_EQ(run(epoch_end, bugs), 0) << output;
    EXPECT_THAT(output, HasSubstr("PASS  restart/cuts@cut=8,compile=false")) << bugs;
  }
}

TEST_F(ReportedCuts, ACutThatFallsOnASaveKeepsItsName) {
  trainer("steps_per_epoch = 4");
  ASSERT_EQ(run(epoch_end), 0) << output;
  EXPECT_THAT(output,
              AllOf(HasSubstr("PASS  " + name), Not(HasSubstr("not tested")), Not(HasSubstr("note:"))));
  ASSERT_EQ(run("restart/cuts --only '*mid_epoch,compile=false'"), 0) << output;
  EXPECT_THAT(output, HasSubstr("cut at step 8, at the end of an epoch; not tested: cut=mid_epoch (step 6)"));
}

TEST_F(ReportedCuts, TheSaveJustBeforeACutIsTestedOnlyIfNoneFollows) {
  trainer("steps_per_epoch = 9");
  ASSERT_EQ(run(epoch_end), 0) << output;
  EXPECT_THAT(output, HasSubstr("cut at step 8, inside an epoch; not tested: cut=epoch_end (step 9)"));
  ASSERT_EQ(shell("sed -i 's/step % 4 > 0/0/' counter.sh"), 0);  // it saves after every step
  for (const char* bugs : {"", "no-trace"}) {
    ASSERT_EQ(run(epoch_end, bugs), 0) << output;
    EXPECT_THAT(output, AllOf(HasSubstr("PASS  " + name), Not(HasSubstr("not tested")))) << bugs;
  }
}

TEST_F(ReportedCuts, TheListedNameStillSelectsTheCaseAndExcusesItsFailure) {
  trainer("steps_per_epoch = 6");
  EXPECT_EQ(run("restart/cuts --test " + name), 0);
  EXPECT_EQ(run(epoch_end, "loses-rng"), 1);
  EXPECT_THAT(output, HasSubstr("FAIL " + name + ": A run that is cut at 8 starts"));
  trainer(fmt::format("steps_per_epoch = 6\n[known_failures]\n'{}' = 'no random state'", name));
  EXPECT_EQ(run(epoch_end, "loses-rng"), 0);
  EXPECT_THAT(output, HasSubstr("1 known failure"));
}

TEST_F(ReportedCuts, ACutThatAnEarlierOnePushedOnIsReportedToo) {
  ASSERT_EQ(run("restart/resume_of_a_resume --only '*=3' --json"), 0) << output;
  EXPECT_EQ(json("cases/0/tested_as"), "restart/resume_of_a_resume@second_cut=8");
  EXPECT_THAT(json("cases/0/title"), HasSubstr("(second cut at 8) (cut at step 4 instead of step 2)"));
}

TEST_F(ReportedCuts, ATitleThatNamesItsCutInWordsIsCorrected) {
  scratch.write("case.toml",
                "title = 'Resumes after an epoch'\n[runs.whole]\n[runs.first]\nstop = 'epoch_end'\n"
                "[runs.second]\nresume = 'first'\n[[expect]]\nrun = 'second'\ncontinues = 'whole'");
  ASSERT_EQ(run("case.toml --json"), 0) << output;
  EXPECT_EQ(json("cases/0/title"), "Resumes after an epoch (cut at step 8 instead of epoch_end (step 5))");
}

TEST_F(ReportedCuts, AStepThatTheTrainerDoesNotShowIsNotClaimed) {
  scratch.write("case.toml",
                "[matrix]\ncut = [4]\n[runs.whole]\n[runs.first]\nstop = '{cut}'\n"
                "[runs.second]\nresume = 'first'\n[[expect]]\nrun = 'second'\ncontinues = 'whole'");
  ASSERT_EQ(run("case.toml", "no-trace logs-rarely"), 0) << output;
  EXPECT_THAT(output, AllOf(HasSubstr("@cut=~4"), HasSubstr("not known to be tested: cut=4")));
}

}  // namespace
}  // namespace ckptcheck
