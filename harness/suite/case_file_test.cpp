#include <gmock/gmock.h>

#include "harness/expect/expectations.h"
#include "harness/suite/find_cases.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Words names_of(const std::vector<Case>& cases) {
  Words names;
  for (const Case& each : cases) names.push_back(each.name);
  return names;
}

const char* const kRuns =
    "[runs.whole]\n[runs.first]\nstop = 2\n[runs.second]\nresume = 'first'\n";  // five lines
const char* const kExpect = "\n[[expect]]\nrun = 'second'\ncontinues = 'whole'\n";

void expect_invalid(const std::string& text, int line, const std::string& cause) {
  const Scratch scratch;
  const std::vector<Case> cases = read_case_file(scratch.write("c.toml", text), "x/c");
  ASSERT_EQ(cases.size(), 1) << text;
  ASSERT_TRUE(cases[0].invalid) << text;
  EXPECT_EQ(cases[0].invalid->status, Status::kError);
  EXPECT_EQ(cases[0].invalid->place.line, line) << text;
  EXPECT_THAT(cases[0].invalid->message, HasSubstr(cause)) << text;
}

TEST(CaseFile, AMistakeInARunNamesItsLine) {
  const std::vector<std::pair<std::string, std::string>> table{
      {"stpo = 3", "unknown key \"stpo\"; did you mean \"stop\"?"},
      {"stop = 'mid_epock'", "did you mean \"mid_epoch\"?"},
      {"stop = 'last - x'", "only a whole number"},
      {"stop = -1", "at least 0"},
      {"stop = 3\nload_only = true", "has no stop"},
      {"init = 'whole'", "cannot both resume and start afresh"},
      {"options = { lr = [1] }", "found a list"},
      {"options = { text = { file = 'x' } }", "[files] has no \"x\""},
      {"batch = { inputs = [[1], [1, 2]], targets = [1] }", "one length"},
      {"batch = { inputs = [1, 2], targets = [1] }", "one shape"},
      {"damage = [{ truncate = 1, delete = true }]", "cannot share a table"},
      {"damage = [{ truncate = 1.5 }]", "between 0 and 1"},
      {"damage = [{ delete = false }]", "must be true"},
      {"edit = [{ rename = 'a' }]", "\"to\" is missing"},
      {"edit = [{ drop = 'a', to = 'b' }]", "unknown key \"to\""},
      {"attributes = [{ get = 'a' }, { get = 'a' }]", "name one with `as`"},
      {"[runs.'../x']", "a name has"},
      {"stop = ", "not valid TOML"}};
  for (const auto& [text, cause] : table) expect_invalid(kRuns + text + kExpect, 6, cause);
}

TEST(CaseFile, AMistakeInAnExpectationNamesItsLine) {
  const std::vector<std::pair<std::string, std::string>> table{
      {"contines = 'whole'\nrun = 'second'", "did you mean \"continues\"?"},
      {"continues = 'hole'\nrun = 'second'", "unknown run \"hole\"; did you mean \"whole\"?"},
      {"continues = 'first'\nrun = 'second'", "a separate run"},
      {"continues = 'second'\nrun = 'second'", "an unbroken run"},
      {"run = 'first'\ncontinues = 'whole'", "resumes nothing"},
      {"agrees_with = 'whole'\nrun = 'whole'", "with itself"},
      {"restores = 'whole'\nrun = 'second'", "does not resume this one"},
      {"same_as = 'first.checkpoint/'\nin = 'first.checkpoint'", "with itself"},
      {"in = 'first.chekpoint'\nno_keys = 'a'", "did you mean \"checkpoint\"?"},
      {"in = 'first'\nno_keys = 'a'", "is not a tree"},
      {"in = 'first.outputs'\nno_keys = 'a'", "outputs = true"},
      {"in = 'first.source'\nno_keys = 'a'", "has no source"},
      {"no_keys = []\nin = 'first.trace'", "would check nothing"},
      {"values = {}\nin = 'first.trace'", "would check nothing"},
      {"refuses = ''\nrun = 'second'", "give true, or the text"},
      {"refuses = false\nrun = 'second'", "expected a string"},
      {"rejects = { a = 'b' }\nrun = 'second'", "unknown key \"a\""},
      {"rtol = 1\nrun = 'second'\nrestores = 'first'", "unknown key \"rtol\""},
      {"status = 'PASS'", "no [classify] table"}};
  for (const auto& [text, cause] : table)
    expect_invalid(std::string(kRuns) + "[[expect]]\n" + text, 7, cause);
}

TEST(CaseFile, ACaseThatWouldProveNothingIsInvalid) {
  const std::string runs = kRuns;
  expect_invalid("", 1, "no expectation");
  expect_invalid(runs, 4, "no expectation");
  expect_invalid(runs + "[[expect]]\nrun = 'second'", 6, "needs one of the keys");
  expect_invalid(runs + "[expect]\nrun = 'second'", 6, "two brackets");
  expect_invalid(runs + "[classify]\nrun = 'second'" + kExpect, 6, "a FAIL would go unnoticed");
  expect_invalid(runs + "[[expect]]\nrun = 'first'\nfails = true", 4, "expected to fail");
  expect_invalid("[runs.a]\nresume = 'b'\n[runs.b]\nresume = 'a'", 2, "must be written above");
  expect_invalid("[runs.a]\ndamage = [{ delete = true }]", 2, "no checkpoint to change");
  expect_invalid("[files]\na = 'absent'", 2, "does not exist");
  expect_invalid("train = 'a'\nresume = 'b'", 1, "this is a trainer file");
}

TEST(Matrix, ExpandsIntoNamedCasesAndKeepsTypes) {
  const Scratch scratch;
  const std::string text =
      "title = 'at {cut}'\n[matrix]\ncut = [1, 'last - 1']\non = [true, false]\n[every_run]\noptions.compile "
      "= '{on}'\n";
  const std::vector<Case> cases =
      read_case_file(scratch.write("c.toml", text + kRuns + "stop = '{cut}'" + kExpect), "x/c");
  EXPECT_THAT(names_of(cases), ElementsAre("x/c@cut=1,on=true", "x/c@cut=1,on=false",
                                           "x/c@cut=last-1,on=true", "x/c@cut=last-1,on=false"));
  EXPECT_EQ(cases[2].title, "at last - 1");
  EXPECT_EQ(cases[2].runs[2].stop->resolve(12, {}), 11);
  EXPECT_TRUE(cases[1].runs[0].options[0].value == false);
}

TEST(Matrix, OneBadVariantMakesTheWholeFileInvalid) {
  const std::string rest = std::string(kRuns) + "stop = '{a}'" + kExpect;
  expect_invalid("[matrix]\na = [3, 'never']\n" + rest, 8, "neither a number nor a landmark");
  expect_invalid("[matrix]\na = [3, '5']\n" + rest, 8, "\"5\" is text; write a step's number without quotes");
  expect_invalid("[matrix]\na = []\n" + rest, 2, "is empty");
  expect_invalid("[matrix]\na = [3, 3]\n" + rest, 2, "listed twice");
  expect_invalid("[matrix]\na = [3]\nb = [1]\n" + rest, 3, "uses \"{b}\"");
  const std::string ten = " = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n";
  expect_invalid("[matrix]\na" + ten + "b" + ten + "c" + ten + "d" + ten + rest, 5, "more than 1000");
}

TEST(StepRef, MidEpochIsInTheSecondEpochIfThereIsRoom) {
  const Value text = "mid_epoch";
  const StepRef step(Node(text, "c"));
  EXPECT_EQ(step.resolve(12, 5), 7);
  EXPECT_EQ(step.resolve(7, 5), 2);
  EXPECT_EQ(step.resolve(12, 1), std::nullopt);
  EXPECT_EQ(step.resolve(12, {}), std::nullopt);
}

TEST(Discover, FindsFamiliesFoldersAndFilesOnceEach) {
  const Scratch scratch;
  const std::string text = std::string(kRuns) + kExpect;
  for (const char* name :
       {"built/one/a.toml", "built/one/deep/b.toml", "built/two/c.toml", "mine/d.toml", "mine/.#d.toml"}) {
    scratch.write(name, text);
  }
  const TrainerFile trainer{.path = scratch.write("mine/trainer.toml", ""), .options = {{"reference", {}}}};
  const auto find = [&](const Words& arguments) {
    return discover_cases(arguments, fs::canonical(scratch / "built"), trainer, {});
  };
  EXPECT_THAT(names_of(find({})), ElementsAre("one/a", "one/deep/b", "two/c"));
  EXPECT_THAT(names_of(find({"two", scratch / "mine", "two/c", scratch / "built/one/deep/b.toml"})),
              ElementsAre("two/c", "mine/d", "one/deep/b"));
  EXPECT_THAT(error_of([&] { find({"twp"}); }), HasSubstr("did you mean \"two\"?"));
  fs::create_directory(scratch / "empty");
  EXPECT_THAT(error_of([&] { find({scratch / "empty"}); }), HasSubstr("holds no case file"));

  std::vector<Case> cases = find({});
  EXPECT_THAT(error_of([&] { keep_only(cases, {"one/*", "three*"}); }),
              HasSubstr("\"three*\" selects no case"));
  keep_only(cases, {"*/[ac]"});
  EXPECT_THAT(names_of(cases), ElementsAre("one/a", "two/c"));
}

}  // namespace
}  // namespace ckptcheck
