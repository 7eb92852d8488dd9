#include <gmock/gmock.h>

#include "harness/cli/script_test.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

class ReportFolder : public ScriptTest {
 protected:
  const Words names{"report.json", "junit.xml", "summary.md", "index.html"};
};

TEST_F(ReportFolder, AUsersFileIsKeptAndNothingRuns) {
  for (const std::string& name : names) {
    const std::string mine =
        name == "report.json" ? R"({"schema": 1, "status": "PASS", "mine": 1})" : "MINE\n";
    for (const std::string& command : {run, run + " --no-such-flag", std::string("ckptcheck classify a b")}) {
      fs::remove_all(scratch / "docs");
      scratch.write("docs/" + name, mine);
      EXPECT_EQ(shell(command + " --report docs"), 2);
      EXPECT_EQ(read_file(scratch / "docs" / name), mine);
      EXPECT_EQ(entries_now(scratch / "docs").size(), 1);
    }
    EXPECT_THAT(errors(), HasSubstr(name + ": it is not part of an earlier ckptcheck report"));
  }
  EXPECT_FALSE(fs::exists(scratch / "pids"));
}

TEST_F(ReportFolder, AMistakeInTheCommandKeepsAnotherToolsReport) {
  for (const std::string& name : names) scratch.write("docs/" + name, "MINE");
  EXPECT_EQ(shell(run + " --no-such-flag --report docs"), 2);
  for (const std::string& name : names) EXPECT_EQ(read_file(scratch / "docs" / name), "MINE");
}

TEST_F(ReportFolder, NothingIsWrittenThroughALink) {
  ASSERT_EQ(shell(run + " --report old"), 0);
  const std::string earlier = read_file(scratch / "old/report.json");
  EXPECT_EQ(shell("mkdir soft; ln -s ../old/report.json soft; " + run + " --report soft"), 2);
  EXPECT_THAT(errors(), HasSubstr("soft/report.json: it is a link"));
  EXPECT_EQ(shell("mkdir dangling; ln -s ../made dangling/index.html; " + run + " --report dangling"), 2);
  EXPECT_FALSE(fs::exists(scratch / "made"));
  EXPECT_EQ(shell("cp -al old hard; BUGS=loses-rng " + run + " --report hard"), 1);
  const std::string name = json("cases/0/name");
  std::string subfolder = name;
  std::replace(subfolder.begin(), subfolder.end(), '/', '+');
  EXPECT_EQ(shell(fmt::format("mkdir tests; ln -s ../old tests/{}; {} --test {} --report tests",
                              shell_line({subfolder}), run, shell_line({name}))),
            2);
  EXPECT_EQ(read_file(scratch / "old/report.json"), earlier);
}

TEST_F(ReportFolder, TheReportsOfEachCommandAndOfAnEarlierReleaseAreReplaced) {
  fs::copy(source_path("fixtures/report-0.1.0"), scratch / "report");
  scratch.write("report/notes.txt", "MINE");
  const std::string weights = shell_line({source_path("fixtures/llama-tiny/model")});
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(shell(run + " --report report"), 0) << errors();
    EXPECT_EQ(read_file(scratch / "report/report.json"), output);
    EXPECT_EQ(shell(fmt::format("ckptcheck classify {0} {0} --report report", weights)), 0) << errors();
  }
  EXPECT_EQ(entries_now(scratch / "report").size(), names.size() + 1);
}

TEST_F(ReportFolder, ARefusalLeavesNoOldPass) {
  ASSERT_EQ(shell(run + " --report report"), 0);
  scratch.write("report/index.html", "MINE");
  EXPECT_EQ(shell(run + " --report report"), 2);
  EXPECT_EQ(read_file(scratch / "report/index.html"), "MINE");
  EXPECT_EQ(*read_json(scratch / "report/report.json").find("status"), "ERROR");
}

}  // namespace
}  // namespace ckptcheck
