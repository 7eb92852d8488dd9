#include "harness/tree/tree.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "harness/tree/finding.h"
#include "harness/tree/glob.h"
#include "harness/tree/node.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// The answers are those of Python 3.11's fnmatch.fnmatchcase.
TEST(Glob, AgreesWithFnmatchcase) {
  const std::vector<std::tuple<const char*, const char*, bool>> table{{"*", "", true},
                                                                      {"a*c", "a.b/c", true},
                                                                      {"a*c", "a.b/cd", false},
                                                                      {"A", "a", false},
                                                                      {"?", "é", true},
                                                                      {"??", "é", false},
                                                                      {"[!x]", "y", true},
                                                                      {"[!x]", "x", false},
                                                                      {"[^x]", "y", false},
                                                                      {"[^x]", "^", true},
                                                                      {"\\*", "\\a", true},
                                                                      {"\\*", "*", false},
                                                                      {"[]]", "]", true},
                                                                      {"[!]]", "a", true},
                                                                      {"[", "[", true},
                                                                      {"[]", "[]", true},
                                                                      {"[a-c]", "b", true},
                                                                      {"[c-a]", "b", false},
                                                                      {"[!c-a]", "b", true},
                                                                      {"[a-]", "-", true},
                                                                      {"[a-c-e]", "-", true},
                                                                      {"[a-c-e]", "d", false},
                                                                      {"a*", "a\nb", true},
                                                                      {"*a*b", "xaxbxb", true},
                                                                      {"[[:alpha:]]", "a", false},
                                                                      {"[*]", "a", false},
                                                                      {"", "a", false},
                                                                      {"a**", "a", true}};
  for (const auto& [glob, text, matches] : table)
    EXPECT_EQ(glob_matches(glob, text), matches) << glob << " " << text;
}

TEST(Glob, ManyStarsDoNotBacktrackWithoutEnd) {
  std::string glob;
  for (int i = 0; i < 200; ++i) glob += "*a";
  EXPECT_FALSE(glob_matches(glob + "b", std::string(2000, 'a')));
}

TEST(Text, SuggestsTheNearestWordOrElseTheChoices) {
  const Words known{"resume", "stop", "options"};
  EXPECT_EQ(suggest("resmue", known), "did you mean \"resume\"?");
  EXPECT_EQ(suggest("STOP", known), "did you mean \"stop\"?");
  EXPECT_EQ(suggest("banana", known), "the choices are resume, stop, options");
}

TEST(Text, EscapesWhatCouldDriveATerminal) {
  EXPECT_EQ(printable("é\033[2J\n\xff\xc2\x9b"), "é\\x1b[2J\\x0a\\xff\\x9b");
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), "\\u202e");
  EXPECT_FALSE(is_utf8("\xc0\x80"));
  EXPECT_FALSE(is_utf8("\xed\xa0\x80"));
  EXPECT_TRUE(is_utf8("\xf0\x9f\x98\x80"));
}

TEST(Value, FloatsCompareByTheirBits) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_TRUE(Value(nan) == Value(nan));
  EXPECT_FALSE(Value(0.0) == Value(-0.0));
  EXPECT_TRUE(Value(3) == Value(3.0));
  EXPECT_FALSE(Value((std::int64_t{1} << 53) + 1) == Value(0x1p53));
  EXPECT_FALSE(Value(1) == Value(true));
}

TEST(Value, TablesCompareInAnyOrder) {
  const Value table = Value::Table{{"a", 1}, {"b", Value::List{"x", {}}}};
  EXPECT_TRUE(table == Value(Value::Table{{"b", Value::List{"x", {}}}, {"a", 1}}));
  EXPECT_FALSE(table == Value(Value::Table{{"a", 1}, {"c", 2}}));
  EXPECT_EQ(table.show(), "{a = 1, b = [\"x\", null]}");
}

TEST(Node, AnErrorNamesTheFileTheLineAndThePath) {
  Value value;
  value["runs"]["stop"] = "soon";
  value["runs"]["stop"].line = 7;
  const Node runs = Node(value, "a.toml").at("runs");
  EXPECT_EQ(error_of([&] { runs.at("stop").integer(); }),
            "a.toml:7: runs.stop: expected a whole number, found a string");
  EXPECT_EQ(error_of([&] { runs.allow({"step"}); }),
            "a.toml:7: runs: unknown key \"stop\"; did you mean \"step\"?");
}

TEST(Node, NanIsInNoRange) {
  const Value nan = std::nan("");
  EXPECT_THAT(error_of([&] { Node(nan, "f").number(0); }), HasSubstr("must be finite"));
}

TEST(Tree, KeepsEmptyContainersAndKeysListsByIndex) {
  const Tree tree = tree_of(Value::Table{{"a", Value::List{1, Value::List{}}}, {"ab", 2}});
  EXPECT_THAT(keys_of(tree), ElementsAre("a/0", "a/1", "ab"));
  EXPECT_THAT(keys_of(subtree(tree, "a")), ElementsAre("0", "1"));
  EXPECT_THAT(keys_of(subtree(tree, "ab")), ElementsAre(""));
}

TEST(Tree, OneLeafNeverHidesAnother) {
  const Value value = Value::Table{{"a/b", 1}, {"a", Value::Table{{"b", 2}}}};
  EXPECT_EQ(error_of([&] { tree_of(value); }), "two values have the key \"a/b\"");
}

double decoded(DType dtype, std::uint64_t bits) {
  return decode(dtype, reinterpret_cast<const std::byte*>(&bits));
}

TEST(DType, SmallFloatsHaveTheirFormatsExtremes) {
  EXPECT_EQ(decoded(DType::kF16, 0x7bff), 65504);
  EXPECT_EQ(decoded(DType::kF16, 0x8001), -0x1p-24);
  EXPECT_EQ(decoded(DType::kF16, 0xfc00), -std::numeric_limits<double>::infinity());
  EXPECT_EQ(decoded(DType::kBF16, 0x3fc0), 1.5);
  EXPECT_EQ(decoded(DType::kF8E4M3, 0x7e), 448);
  EXPECT_EQ(decoded(DType::kF8E4M3Fnuz, 0x7f), 240);
  EXPECT_EQ(decoded(DType::kF8E5M2, 0x7b), 57344);
  EXPECT_EQ(decoded(DType::kF8E5M2Fnuz, 0x7f), 57344);
  EXPECT_EQ(decoded(DType::kF8E8M0, 0x80), 2);
  EXPECT_TRUE(std::isnan(decoded(DType::kF8E4M3, 0xff)));
  EXPECT_TRUE(std::isnan(decoded(DType::kF8E5M2Fnuz, 0x80)));
  EXPECT_EQ(decoded(DType::kI16, 0xffff), -1);
}

TEST(DType, OnlyAWideningCastIsExact) {
  EXPECT_TRUE(casts_exactly(DType::kBF16, DType::kF32));
  EXPECT_TRUE(casts_exactly(DType::kI16, DType::kF32));
  EXPECT_FALSE(casts_exactly(DType::kBF16, DType::kF16));
  EXPECT_FALSE(casts_exactly(DType::kF16, DType::kBF16));
  EXPECT_FALSE(casts_exactly(DType::kI32, DType::kF32));
  EXPECT_FALSE(casts_exactly(DType::kI8, DType::kU64));
  EXPECT_FALSE(casts_exactly(DType::kC64, DType::kF64));
  EXPECT_FALSE(casts_exactly(DType::kF8E4M3, DType::kF8E4M3Fnuz));
}

TEST(Status, HasTheExitCodesAndThePrecedenceOfThePublicSurface) {
  using enum Status;
  EXPECT_THAT((std::vector{exit_code(kPass), exit_code(kFail), exit_code(kError), exit_code(kInconclusive),
                           exit_code(kSkip)}),
              ElementsAre(0, 1, 2, 3, 77));
  EXPECT_EQ(status_of({{kInconclusive}, {kError}}), kError);
  EXPECT_EQ(status_of({{kError}, {kFail}}), kFail);
}

}  // namespace
}  // namespace ckptcheck
