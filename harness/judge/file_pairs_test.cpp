#include "harness/judge/file_pairs.h"

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "harness/judge/file_trial_test.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;

class FilePairing : public FileTrial {
 protected:
  static RunFile& checkpoint(Record& run, const std::string& path, std::optional<std::int64_t> step) {
    RunFile& file = run.files[path] = file_of(path, {{"w", floats({1, 2})}});
    file.is_checkpoint = true;
    file.step = step;
    return file;
  }

  static void put_text(Record& run, const std::string& path, const std::string& text, Origin origin) {
    put(run, path, Value()).origin = origin;
    edit(run, path, [&](Contents& contents) { contents = {.tree = {{path, Value(text)}}, .is_text = true}; });
  }

  void do_not_save_again() {
    second.files = first.files;
    second.files.at("last").written.clear();
    second.last_save.reset();
  }
};

TEST_F(FilePairing, AResumeThatDoesNotSaveAgainFailsIfTheControlDoes) {
  do_not_save_again();
  EXPECT_EQ(verdict("last/w"), "FAIL lost");
  first.was_ended = true;
  EXPECT_EQ(verdict("w"), "FAIL lost");
  second.files.clear();
  EXPECT_EQ(verdict("last"), "FAIL lost");
}

TEST_F(FilePairing, ASaveFromBeforeTheResumeIsNoEvidenceWithoutATrace) {
  first.was_ended = true;
  do_not_save_again();
  for (Record* run : controls()) run->files = first.files;
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNothingToCompare));
  probe_all();
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(FilePairing, WithNoCheckpointOnlyATraceCanPassAndItSaysWhatItDidNotSee) {
  for (Record* run : {&first, &second}) run->last_save.reset();
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNothingToCompare));
  for (Record* run : all()) {
    run->files.clear();
    run->last_save.reset();
  }
  EXPECT_THAT(kinds(), ElementsAre(Kind::kNothingToCompare));
  probe_all();
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_TRUE(judgement.unobserved.contains("checkpoint"));
}

TEST_F(FilePairing, AResumeWithNoStepsLeftIsJudgedByTheCheckpointThatItLeaves) {
  Record finished = logged_run("finished", 12, 12, "/b/out");
  finished.files.at("last").written.clear();
  finished.last_save.reset();
  chain.push_back(&finished);
  EXPECT_EQ(verdict(), "PASS");
  set(finished, "w", floats({0, 0}));
  EXPECT_EQ(verdict("w"), "FAIL lost");
}

TEST_F(FilePairing, AResumeMayCountItsSaveIntervalFromTheCut) {
  for (Record* run : controls()) checkpoint(*run, "ckpt-8", 8);
  EXPECT_EQ(verdict("ckpt-8"), "FAIL lost");
  checkpoint(second, "ckpt-11", 11);
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(FilePairing, RotationMayRemoveAnOldCheckpointOnlyToKeepTheSaveAtTheCut) {
  for (const bool has_step : {true, false}) {
    const auto step = [&](std::int64_t number) { return has_step ? std::optional(number) : std::nullopt; };
    for (Record* run : all()) checkpoint(*run, "ckpt-12", step(12));
    for (Record* run : controls()) checkpoint(*run, "ckpt-4", step(4));
    checkpoint(second, "ckpt-7", step(7)).written.clear();
    EXPECT_EQ(verdict(), "PASS") << has_step;
    second.files.erase("ckpt-7");
    EXPECT_EQ(verdict("ckpt-4"), "FAIL lost") << has_step;
  }
}

TEST_F(FilePairing, AnOldCheckpointThatAnotherControlLacksTooIsNotLost) {
  checkpoint(whole, "ckpt-4", 4);
  checkpoint(again, "ckpt-5", 5);
  EXPECT_EQ(verdict("ckpt-4"), "PASS incidental");
}

TEST_F(FilePairing, AfterACrashAnOlderCheckpointMayBeGoneButAnExportMayNot) {
  ask_about_recovery();
  for (Record* run : controls()) checkpoint(*run, "ckpt-8", 8);
  EXPECT_EQ(verdict(), "PASS");
  for (Record* run : controls()) put(*run, "best.pt", floats({1, 2}));
  EXPECT_EQ(verdict("best.pt"), "FAIL lost");
}

TEST_F(FilePairing, AnExportFromBeforeTheCutMustNotStandInForALaterOne) {
  for (Record* run : controls()) put(*run, "best-9.pt", floats({9, 9}));
  put(second, "best-5.pt", floats({5, 5})).written.clear();
  EXPECT_EQ(verdict("best-9.pt/w"), "FAIL lost");
}

TEST_F(FilePairing, AnOlderOfTheBestMustNotBeKeptInPlaceOfOneFromAfterTheCut) {
  for (Record* run : all()) put(*run, "best-11.pt", floats({11, 11}));
  for (Record* run : controls()) put(*run, "best-9.pt", floats({9, 9}));
  put(first, "best-5.pt", floats({5, 5}));
  put(second, "best-5.pt", floats({5, 5})).written.clear();
  EXPECT_EQ(verdict("best-9.pt/w"), "FAIL lost");
}

TEST_F(FilePairing, FilesThatRotateWithTheCheckpointsMayKeepTheOneOfTheCut) {
  for (Record* run : all()) put(*run, "ema-12.pt", floats({12, 12}));
  for (Record* run : controls()) put(*run, "ema-4.pt", floats({4, 4}));
  put(first, "ema-4.pt", floats({4, 4}));
  EXPECT_EQ(verdict("ema-4.pt"), "FAIL lost");
  put(second, "ema-7.pt", floats({7, 7})).written.clear();
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(FilePairing, AFileWithARandomNameIsPairedWithTheLikestOfItsSuffixAndDepth) {
  put(whole, "model-kqzx.pt", floats({1, 2}));
  for (Record* run : {&again, &later}) put(*run, "model-ttsv.pt", floats({1, 2}));
  for (const char* other : {"model-kqzx.bin", "old/model-kqzx.pt"}) put(second, other, floats({1, 2}));
  EXPECT_EQ(verdict("model-kqzx.pt"), "FAIL lost");

  put(second, "notes.pt", floats({0, 0}));
  put(second, "model-mwpy.pt", floats({1, 2}));
  EXPECT_EQ(verdict(), "PASS");
  put(second, "model-mwpy.pt", floats({1, 3}));
  EXPECT_EQ(verdict("model-kqzx.pt/w"), "FAIL lost");
}

TEST_F(FilePairing, AnExportThatAnotherControlDoesNotWriteCannotBeBlamedOnTheResume) {
  put(whole, "best.pt", floats({1, 2}));
  put(again, "plot-1.png", Value(1));
  EXPECT_EQ(verdict("best.pt"), "PASS incidental");
  put(second, "best.pt", floats({1, 3}));
  EXPECT_EQ(verdict("best.pt/w"), "INCONCLUSIVE noisy");
}

TEST_F(FilePairing, OneMoreNumberedFileOfTensorsIsALostListOfTheBest) {
  for (Record* run : all()) put(*run, "best-11.pt", floats({1, 2}));
  RunFile& surplus = put(second, "best-10.pt", floats({1, 3}));
  EXPECT_EQ(verdict("best-10.pt"), "FAIL lost");
  surplus.written.clear();
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(FilePairing, AFurtherFileMayBeOfTheCutsOwnStepButNotMerelyHaveItsDigits) {
  for (Record* run : all()) put(*run, "best-11-0.25.pt", floats({1, 2}));
  for (const auto& [path, expected] : {std::pair{"best-7-0.31.pt", "PASS"},
                                       {"best-007-0.31.pt", "PASS"},
                                       {"best-10-0.37.pt", "FAIL lost"},
                                       {"best-10-0.107.pt", "FAIL lost"},
                                       {"best-10-0.71.pt", "FAIL lost"}}) {
    put(second, path, floats({1, 3}));
    EXPECT_EQ(verdict(path), expected) << path;
    second.files.erase(path);
  }
}

TEST_F(FilePairing, AFurtherFileWithoutTensorsOrAfterACrashIsIgnored) {
  for (Record* run : all()) put(*run, "scores-11.json", Value(1));
  put(second, "scores-10.json", Value(2));
  EXPECT_EQ(verdict(), "PASS");

  ask_about_recovery();
  for (Record* run : all()) put(*run, "best-11.pt", floats({1, 2}));
  put(second, "best-10.pt", floats({1, 3}));
  EXPECT_EQ(verdict(), "PASS");
}

TEST_F(FilePairing, AMemberOfAFolderIsLeftOutOnlyIfNeitherRunWroteIt) {
  for (Record* run : all()) run->files.at("last").members = {"model", "optimizer", "partial"};
  whole.files.at("last").written = {"model", "optimizer"};
  second.files.at("last").written = {"model"};
  EXPECT_THAT(leftovers({"last", "last", true}, {question, chain, {&whole}}), ElementsAre("partial"));
}

TEST_F(FilePairing, AListOfFloatsInJsonIsWeightsIfEveryItemDiffers) {
  using Items = std::vector<Value>;
  const Items weights{0.1, 0.2, 0.3, 0.4};
  const std::vector<std::tuple<Items, Items, std::string>> table{{{1.1, 1.2, 1.3, 1.4}, weights, "FAIL"},
                                                                 {{0.1, 1.2, 1.3, 1.4}, weights, "PASS"},
                                                                 {{1.1, 1.2, 1.3}, weights, "PASS"},
                                                                 {{1.1, 1.2}, {0.1, 0.2}, "PASS"},
                                                                 {{5, 6, 7}, {1, 2, 3}, "PASS"}};
  for (const auto& [resumed, unbroken, expected] : table) {
    for (Record* run : all()) {
      Tree tree;
      for (const Value& item : run == &second ? resumed : unbroken)
        tree.emplace(fmt::format("best.json/{}", tree.size()), item);
      (run->files["best.json"] = file_of("best.json", tree)).origin = Origin::kApart;
    }
    EXPECT_EQ(verdict(), expected) << resumed.size();
    EXPECT_EQ(judgement.outputs.contains("best.json"), expected == "PASS");
    EXPECT_TRUE(judgement.copies.empty());
  }
}

TEST_F(FilePairing, ATextOfUnknownOriginIsStateUnlessItIsAppendedToOrGrows) {
  struct Case {
    std::string at_cut, resumed, unbroken, expected;
  };
  for (const Case& each : std::vector<Case>{{"seen 70\n", "seen 50\n", "seen 120\n", "FAIL"},
                                            {"seen 70\n", "seen 70\n", "seen 120\n", "FAIL"},
                                            {"seen 1", "seen 15", "seen 20", "FAIL"},
                                            {"started\n", "started\nresumed\n", "started\n", "PASS"},
                                            {"a\n", "b\n", "a\nb\n", "PASS"}}) {
    for (Record* run : controls()) put_text(*run, "progress", each.unbroken, Origin::kUnknown);
    put_text(first, "progress", each.at_cut, Origin::kUnknown);
    put_text(second, "progress", each.resumed, Origin::kUnknown);
    EXPECT_EQ(verdict(), each.expected) << each.resumed;
    first.files.erase("progress");
    EXPECT_EQ(verdict(), "PASS") << each.resumed;
    EXPECT_THAT(judgement.outputs, ElementsAre("progress"));
  }
}

TEST_F(FilePairing, APictureIsAnOutputEvenIfItIsWrittenWithEachSave) {
  for (Record* run : all()) {
    const std::string drawn = run == &second ? "short" : "long";
    put_text(*run, "loss.svg", "<svg>" + drawn + "</svg>", Origin::kWithSave);
    put(*run, "loss.png", bytes(drawn));
    edit(*run, "loss.png", [](Contents& contents) { contents.holds_tensors = false; });
  }
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_THAT(judgement.outputs, ElementsAre("loss.png", "loss.svg"));
  for (Record* run : all())
    put_text(*run, "state", run == &second ? "<pad> b a" : "<pad> a c", Origin::kWithSave);
  EXPECT_EQ(verdict("state"), "FAIL lost");
}

TEST_F(FilePairing, AMissingFileIsLostOnlyIfItHoldsState) {
  for (Record* run : controls()) put(*run, "state.json", Value(1)).origin = Origin::kApart;
  EXPECT_EQ(verdict(), "PASS");
  for (Record* run : controls()) put(*run, "state.json", Value(1));
  EXPECT_EQ(verdict("state.json"), "FAIL lost");
}

}  // namespace
}  // namespace ckptcheck
