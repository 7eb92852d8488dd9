#include <gmock/gmock.h>

#include "harness/cli/script_test.h"
#include "testing/caps.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

// The pattern has {} for the count.
std::string numbered(std::string_view pattern, std::size_t times) {
  std::string text;
  const std::size_t hole = pattern.find("{}");
  for (std::size_t i = 0; i < times; ++i)
    text.append(pattern.substr(0, hole)).append(std::to_string(i)).append(pattern.substr(hole + 2));
  return text;
}

class TextLimits : public ScriptTest {
 protected:
  std::string refusal(const std::string& line) {
    EXPECT_EQ(shell(capped(line)), 2) << line;
    return output + errors();
  }
  std::string refusal_of_case(const std::string& text) {
    scratch.write("big.toml", text);
    return refusal("ckptcheck run big.toml");
  }
  std::string refusal_of_header(const std::string& header) {
    const std::uint64_t length = header.size();
    scratch.write("big.safetensors",
                  std::string(reinterpret_cast<const char*>(&length), sizeof length) + header);
    return refusal("ckptcheck inspect big.safetensors");
  }
};

TEST_F(TextLimits, EachKindOfTomlFileHasALargestSize) {
  scratch.write("faulty.toml", std::string(kTrainer) + "faults = 'big.toml'");
  ASSERT_EQ(shell("truncate -s 20G big.toml"), 0);
  for (const char* command : {"run big.toml", "run --trainer big.toml", "run --trainer faulty.toml",
                              "classify a b --rules big.toml"})
    EXPECT_THAT(refusal(fmt::format("ckptcheck {}", command)), HasSubstr("big.toml: larger than 32.0 MiB"));
}

TEST_F(TextLimits, TomlNestsOnlySoDeepInAnyWay) {
  for (const std::string& deep :
       {"a = " + repeated("[", 1'000'000), repeated("a = {", 1'000'000), repeated("a.", 1'000'000) + "a = 1",
        "[" + repeated("'a' . ", 1'000'000) + "a]",
        R"(x = { y = """a"""", )" + repeated("a.", 1'000'000) + "a = 1 }"})
    EXPECT_THAT(refusal_of_case("# it's\n" + deep),
                HasSubstr("big.toml:2: the TOML nests more than 64 levels"));
}

TEST_F(TextLimits, WhatIsInTextsAndCommentsDoesNotNest) {
  const std::string marks = repeated("[{.", 100);
  scratch.write(
      "case.toml",
      fmt::format(
          "title = \"\\\"{0}\" # {0}\ncustom_options = ['{0}\\', '''{0}'\n{0}''', \"\", \"\"\"\"{0}\"\"\"]\n",
          marks) +
          read_file(scratch / "case.toml") + "[[expect]]\nin = 'whole.checkpoint'\nvalues.a = [" +
          repeated("0.5, ", 300'000) + "]");
  EXPECT_EQ(shell(run + " --list"), 0) << output;
}

TEST_F(TextLimits, TomlHasOnlySoManyValuesAndTables) {
  EXPECT_THAT(refusal_of_case("a = [" + repeated("0,", 15'000'000) + "]"),
              HasSubstr("big.toml:1: the TOML has more than 2000000 values"));
  EXPECT_THAT(refusal_of_case(numbered("k{}=0\n", 2'100'000)),
              HasSubstr("big.toml:2000001: the TOML has more than 2000000 values"));
  EXPECT_THAT(refusal_of_case(numbered("k{}.a=0\n", 300'000)),
              HasSubstr("more than 200000 headers and dots"));
}

TEST_F(TextLimits, ACaseCannotMultiplyWithoutEnd) {
  const std::string thousand = "[matrix]\na = [" + numbered("{},", 1000) + "]\n";
  const std::string large = "'" + repeated("x", 1'000'000) + "'";
  EXPECT_THAT(refusal_of_case("[matrix]\n" + numbered("a{} = [1, 2]\n", 64)),
              HasSubstr("big.toml:11: matrix.a9: the matrix has more than 1000"));
  EXPECT_THAT(refusal_of_case("[matrix]\n" + numbered("a{} = [1]\n", 100'000)),
              HasSubstr("more than 64 axes"));
  EXPECT_THAT(refusal_of_case(numbered("[runs.r{}]\n", 100'000)),
              HasSubstr("big.toml:1001: runs.r1000: a case may have 1000 runs"));
  const Words texts{
      "every_run.options.seed = '{a}'\ntitle = " + large + "\n" + thousand, thousand + "b = [" + large + "]",
      "title = '" + repeated("{b}", 100'000) + "'\nevery_run.device = '{b}'\nmatrix.b = [" + large + "]",
      "every_run.options.seed = " + large + "\n" + numbered("[runs.r{}]\n", 1000)};
  for (const std::string& text : texts)
    EXPECT_THAT(refusal_of_case(text), HasSubstr("written out, the file would exceed 128.0 MiB"));
}

TEST_F(TextLimits, SeedsAndCutsAreBounded) {
  ASSERT_EQ(shell("sed -i 's/^total = 12/total = 12000000\\noptions.seed = \"\"/' t.toml"), 0);
  EXPECT_THAT(refusal(run + " --seeds 1-999999999"), HasSubstr("give up to 1000 seeds"));
  EXPECT_THAT(refusal(run + " --seeds $(seq -s, 1001)"), HasSubstr("give up to 1000 seeds"));
  EXPECT_THAT(refusal(run + " --cuts $(seq -s, 1001)"), HasSubstr("give up to 1000 steps"));
  EXPECT_THAT(refusal(run + " --cuts all"), HasSubstr("would make 11999999 cases"));
  EXPECT_THAT(refusal("ckptcheck run restart/cuts --trainer t.toml --cuts $(seq -s, 500) --seeds 1-1000"),
              HasSubstr("more than 200000 cases"));
}

TEST_F(TextLimits, AHeaderOf100MegabytesOfTinyValuesIsRefused) {
  EXPECT_THAT(refusal_of_header("{\"a\":[" + repeated("0,", 49'999'990) + "0]}"),
              HasSubstr("big.safetensors: the JSON has more than 20000000 values"));
  EXPECT_THAT(refusal_of_header("{" + repeated("\"\":0,", 19'999'990) + "\"\":0}"),
              HasSubstr("a table in the JSON has more than 2000000 keys"));
}

TEST_F(TextLimits, AJsonFileHasALargestSize) {
  EXPECT_THAT(refusal("echo '[0' >big.json; truncate -s 20G big.json; ckptcheck inspect big.json"),
              HasSubstr("big.json: larger than 1.0 GiB"));
  scratch.write("log.json", "{\"step\": 1}\n{\"step\": 2}\n");
  EXPECT_EQ(shell(capped("mkdir d; truncate -s 2G log.json; mv log.json d; ckptcheck inspect d")), 0)
      << errors();
}

TEST_F(TextLimits, TracesAndMetricsHaveOnlySoManyLinesOfSoManyBytes) {
  const std::vector<std::pair<std::string, std::string>> table{
      {"yes '{}' | head -n 3000000", "jsonl: has more than 2000000 lines"},
      {"yes '{' | head -n 300 | tr -d '\\n'", "nests more than 200 levels"},
      {"head -c 129M /dev/zero", "the line is longer than 128.0 MiB"}};
  for (const char* file : {"$CKPTCHECK_TRACE", "$metrics"}) {
    for (const auto& [flood, cause] : table) {
      script(fmt::format("train; ! resumed || {} >>\"{}\"", flood, file));
      EXPECT_THAT(refusal(run), HasSubstr(cause));
    }
  }
}

}  // namespace
}  // namespace ckptcheck
