#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "harness/judge/file_trial_test.h"
#include "harness/judge/text_changes.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;

// Every command is `python train.py --out {out} --optimizer adam --stop N`, and the resume adds its
// checkpoint.
class LaunchValues : public FileTrial {
 protected:
  using Items = std::vector<Value>;

  void save_arguments() {
    saved("args/script", "train.py", "train.py", "train.py");
    saved("args/optimizer", "adam", "adam", "adam");
  }

  void save_list(const Items& resumed, const Items& unbroken) {
    for (Record* run : all()) {
      Tree tree;
      for (const Value& item : run == &second ? resumed : unbroken)
        tree.emplace(fmt::format("list/{}", tree.size()), item);
      save(*run, tree);
    }
  }

  void give(const std::string& resumed, const std::string& others) {
    for (Record* run : all()) run->command.push_back(run == &second ? resumed : others);
  }

  std::string verdict_on_constant(const std::string& key, const Value& resumed, const Value& usual) {
    saved(key, usual, resumed, usual);
    return verdict(key);
  }
};

TEST_F(LaunchValues, ASavedCommandLineIsExcusedEvenWithTheScriptsFullPath) {
  for (const char* script : {"train.py", "/src/train.py"}) {
    save_list({script, "--stop", "12", "--resume", "/b/out/last"}, {script, "--stop", "12"});
    EXPECT_EQ(verdict("list/3"), "PASS launch") << script;
    save_list({script, "--resume", "/b/out/last", "--stop", "12"}, {script, "--stop", "12"});
    EXPECT_EQ(verdict("list/2"), "PASS launch") << script;
  }
}

TEST_F(LaunchValues, AListWithOtherWordsOnlyNumbersOrMoreItemsThanTheCommandIsState) {
  const std::vector<std::pair<Items, Items>> table{
      {{"train.py", "adam", "sgd"}, {"train.py", "adam", "lion"}},
      {{"train.py", "adam"}, {"train.py", "adam", "lion"}},
      {{12, 12}, {12, 12, 12}},
      {{"adam"}, {"adam", "adam"}},
      {Items(5, "adam"), Items(12, "adam")}};
  for (const auto& [resumed, unbroken] : table) {
    save_list(resumed, unbroken);
    EXPECT_EQ(verdict(), "FAIL") << resumed.size() << " and " << unbroken.size();
  }
}

TEST_F(LaunchValues, AQueueOfTheDataSetsThatTheCommandNamesIsState) {
  for (Record* run : all()) run->command.insert(run->command.end(), {"wiki", "code", "books"});
  save_list({"wiki", "code", "books"}, {"books", "wiki", "code"});
  EXPECT_EQ(verdict("list/0"), "FAIL lost");
  save_list({"wiki", "code", "books"}, {"code", "books"});
  EXPECT_EQ(verdict("list/0"), "FAIL lost");
}

TEST_F(LaunchValues, ASavedCommandLineMayHaveTheOrderOfItsOwnCommand) {
  give("--fast", "--quiet");
  give("--quiet", "--fast");
  save_list({"train.py", "--fast", "--quiet"}, {"train.py", "--quiet", "--fast"});
  EXPECT_EQ(verdict("list/1"), "PASS launch");
}

TEST_F(LaunchValues, StateInATupleIsNotExcusedByACommandsWordBesideIt) {
  save_list({0.31, "adam"}, {0.25, "adam"});
  EXPECT_EQ(verdict("list/0"), "FAIL lost");

  save_list({"train.py", "adam"}, {"train.py", "adam"});
  saved_tensor("list/2", floats({1, 1}), floats({1, 2}), floats({1, 3}));
  saved("list/3", 70, 50, 120);
  EXPECT_EQ(verdict("list/2"), "FAIL lost");
  EXPECT_EQ(verdict("list/3"), "FAIL lost");
}

TEST_F(LaunchValues, SavedArgumentsMayNoteTheEpochOfTheResumeOrTheNext) {
  save_arguments();
  saved("epoch", 2, 4, 4);
  saved("layers", 40, 40, 40);
  saved("loop/inner/count", 20, 30, 30);
  saved("limit", INT64_MAX, 0, 0);
  const std::vector<std::tuple<Value, Value, std::string>> table{
      {2, 0, "PASS launch"},  {3, 1, "PASS launch"},      {8, -1, "PASS launch"}, {2, {}, "PASS launch"},
      {4, 0, "FAIL lost"},    {2, 5, "FAIL lost"},        {40, 0, "FAIL lost"},   {20, 0, "FAIL lost"},
      {true, 0, "FAIL lost"}, {INT64_MIN, 0, "FAIL lost"}};
  for (const auto& [resumed, usual, expected] : table)
    EXPECT_EQ(verdict_on_constant("args/start", resumed, usual), expected) << resumed.show();
}

TEST_F(LaunchValues, OutsideSavedArgumentsOnlyTheStepOfTheCutMayReplaceNothing) {
  const std::vector<std::tuple<Value, Value, std::string>> table{{7, {}, "PASS launch"},
                                                                 {7, false, "PASS launch"},
                                                                 {8, {}, "FAIL lost"},
                                                                 {7, 0, "FAIL lost"},
                                                                 {true, false, "FAIL lost"}};
  for (const auto& [resumed, usual, expected] : table)
    EXPECT_EQ(verdict_on_constant("from", resumed, usual), expected) << resumed.show() << usual.show();
}

TEST_F(LaunchValues, WithoutASaveAtTheCutNoEpochIsKnown) {
  save_arguments();
  first.last_save.reset();
  EXPECT_EQ(verdict_on_constant("args/start", 7, 0), "PASS launch");
  EXPECT_EQ(verdict_on_constant("args/start", 2, 0), "FAIL lost");
}

TEST_F(LaunchValues, ANumberOfEachCommandIsExcusedOnlyAmongSavedArguments) {
  give("--warmup=0", "--warmup=100");
  save_arguments();
  saved("args/warmup", 50, 0, 100);
  EXPECT_EQ(verdict("args/warmup"), "PASS launch");
  saved("count", 50, 0, 100);
  EXPECT_EQ(verdict("count"), "FAIL lost");
}

TEST_F(LaunchValues, AWordOfEachCommandIsExcusedAnywhere) {
  give("continue", "runs/new");
  saved("mode", {}, "continue", "runs/new");
  EXPECT_EQ(verdict("mode"), "PASS launch");
  saved("mode", "warm", "continue", "cold");
  EXPECT_EQ(verdict("mode"), "FAIL lost");
}

TEST_F(LaunchValues, AFlagThatWasGivenAsTrueMayBeSavedInPythonsSpelling) {
  EXPECT_EQ(verdict_on_constant("flag", "True", "False"), "FAIL lost");
  give("resume=true", "resume=false");
  EXPECT_EQ(verdict_on_constant("flag", "True", "False"), "PASS launch");
}

TEST_F(LaunchValues, ATextMayLackAWordThatOnlyTheControlWasGivenButNoOther) {
  for (Record* run : controls()) run->command.insert(run->command.end(), {"--fresh", "100"});
  EXPECT_EQ(verdict_on_constant("line", "run", "run --fresh"), "PASS launch");
  EXPECT_EQ(verdict_on_constant("line", "run", "run warm"), "FAIL lost");
  EXPECT_EQ(verdict_on_constant("line", "run", "run 100"), "FAIL lost");
}

TEST_F(LaunchValues, PunctuationIsPartOfAValue) {
  for (const auto& [resumed, usual] : {std::pair{"a<b", "a>b"}, {"'a'", "[a]"}, {"[]", "[[]]"}})
    EXPECT_EQ(verdict_on_constant("rule", resumed, usual), "FAIL lost") << resumed;
}

TEST_F(LaunchValues, ATextHoldsSavedArgumentsIfItHasTwoWordsOfTheCommandThatAreNotBothNumbers) {
  for (const auto& [start, expected] : {std::pair<std::string, std::string>{"train.py adam", "PASS launch"},
                                        {"train.py", "FAIL lost"},
                                        {"12 12", "FAIL lost"}})
    EXPECT_EQ(verdict_on_constant("line", start + " resumed=True", start + " resumed=False"), expected);
}

TEST_F(LaunchValues, ATextAmongSavedArgumentsMayNoteTheResumeAndNothingElse) {
  save_arguments();
  EXPECT_EQ(verdict_on_constant("args/more", "resumed=True", "resumed=False"), "PASS launch");
  EXPECT_EQ(verdict_on_constant("args/more", "resumed=True twice", "resumed=False"), "FAIL lost");
}

TEST_F(LaunchValues, TheNameOfTheResumedCheckpointDoesNotExcuseAPathInTheOutputFolder) {
  second.command.back() = second.resumed_from.emplace("/b/out/saves/last");
  for (Record* run : all()) set(*run, "best", Value((run->live / (run == &second ? "last" : "x")).string()));
  EXPECT_EQ(verdict("best"), "FAIL lost");
  EXPECT_EQ(verdict_on_constant("best", "from last", "from scratch"), "PASS launch");
}

TEST_F(LaunchValues, ATensorIsNeverReplacedByAWordOfTheCommand) {
  saved_tensor("init", floats({1}), floats({1}), floats({1}));
  set(second, "init", Value("/b/out/last"));
  EXPECT_EQ(verdict("init"), "FAIL lost");
}

Words replacements(const std::string& actual, const std::string& expected, const Words& whole = {}) {
  Words all;
  for (const TextChange& each : text_changes(actual, expected, whole))
    all.push_back(each.expected_text + " > " + each.actual_text);
  return all;
}

TEST(ChangedWords, ANumberADateATimeAndAWordInAnyAlphabetAreEachOneWord) {
  EXPECT_THAT(words_of("lr=-1.5e+3 on 2024-01-02 at 10:00:01, größe 損失", {}),
              ElementsAre("lr", "-1.5e+3", "on", "2024-01-02", "at", "10:00:01", "größe", "損失"));
  EXPECT_THAT(words_of("1:a 2:", {}), ElementsAre("1", "a", "2"));
}

TEST(ChangedWords, AGivenPathIsOneWordOnlyWhereItEnds) {
  EXPECT_THAT(words_of("{a/b} a/b, a/bc a/b", {"a/b"}), ElementsAre("a/b", "a/b", "a", "bc", "a/b"));
}

TEST(ChangedWords, WhatAgreesBetweenTwoChangesKeepsThemApart) {
  EXPECT_THAT(replacements("1,k,2", "3,k,4"), ElementsAre("3 > 1", "4 > 2"));
  EXPECT_THAT(replacements("1,k;2", "3,k,4"), ElementsAre("3 > 1", ",4 > ;2"));
  EXPECT_THAT(replacements("a=k;2", "(=k;4"), ElementsAre("( > a", "4 > 2"));
  EXPECT_THAT(replacements("1,k,2", "(3),k,4"), ElementsAre("(3) > 1", "4 > 2"));
}

TEST(ChangedWords, AChangeInTheMiddleOfALongTextIsNotLost) {
  std::string filler;
  for (int i = 0; i < 1000; ++i) filler += " x";
  const auto changes =
      text_changes("(a)" + filler + " 5" + filler + " b", "c" + filler + " 12" + filler + " d");
  EXPECT_THAT(changes, testing::Contains(testing::Field(&TextChange::expected, testing::Contains("12"))));
}

TEST(ChangedWords, NoiseCoversAChangeOnlyIfItTouchesEachOfItsWords) {
  const std::string control = "a,b,c";
  const std::vector<std::tuple<std::string, std::string, bool>> table{
      {"a,x,c", "a,y,c", true},   {"a,x,c", "a,b,y", false}, {"a,x,c", "y,b,c", false},
      {"a,x,c", "a;b,c", false},  {"a,x", "a,y,z", true},    {"a,x", "a,y,c", false},
      {"a,b,c!", "a,b,c?", true}, {"a,b,c!", "y,b,c", false}};
  for (const auto& [resumed, other, covered] : table) {
    EXPECT_EQ(is_covered(text_changes(resumed, control).at(0), text_changes(other, control)), covered)
        << resumed << " " << other;
  }
}

TEST(ChangedWords, NeighboursDoNotOverlapUnlessOneIsAnInsertion) {
  const auto overlap = [](std::size_t begin, std::size_t end) { return overlaps({2, 3}, {{begin, end}}); };
  EXPECT_TRUE(overlap(2, 3));
  EXPECT_FALSE(overlap(1, 2));
  EXPECT_FALSE(overlap(3, 4));
  EXPECT_TRUE(overlap(3, 3));
}

}  // namespace
}  // namespace ckptcheck
