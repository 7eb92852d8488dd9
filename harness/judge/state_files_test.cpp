#include <array>
#include <cmath>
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
using testing::IsEmpty;
using enum Component;

class SavedFiles : public FileTrial {
 protected:
  static void damage(Record& run, const std::string& path) {
    edit(run, path, [](Contents& contents) { contents = {.holds_tensors = true, .damage = "truncated"}; });
  }

  static void store_unread(Record& run, const std::string& path, const std::string& stored) {
    edit(run, path, [&](Contents& contents) {
      contents = {.tree = {{"", bytes(stored)}}, .holds_tensors = true, .unread = "a format"};
    });
  }

  void export_weights(float resumed) {
    for (Record* run : all()) put(*run, "best.pt", floats({1, run == &second ? resumed : 2}));
  }
};

TEST_F(SavedFiles, AChecksumMayDifferOnlyIfItIsOfTheSameFileInEachRun) {
  const auto knows = [](const std::string& sum, const std::string& file) {
    return [=](const std::string& word) { return word == sum ? std::optional(file) : std::nullopt; };
  };
  saved("sum", "md5 c0", "md5 b1", "md5 a2");
  whole.file_with_checksum = knows("a2", "model.pkl");
  EXPECT_EQ(verdict("sum"), "FAIL lost");
  second.file_with_checksum = knows("b1", "other.pkl");
  EXPECT_EQ(verdict("sum"), "FAIL lost");
  second.file_with_checksum = knows("b1", "model.pkl");
  EXPECT_EQ(verdict("sum"), "PASS equivalent");
  saved("sum", "md5 c0", "md5 b1", "md5 a2", {kRng});
  EXPECT_EQ(verdict("sum"), "FAIL lost");
}

TEST_F(SavedFiles, AnIgnoredFileIsDeclaredOnlyIfItDiffersOrIsMissing) {
  policy.ignore = {"best.pt"};
  export_weights(2);
  EXPECT_EQ(verdict("best.pt"), "PASS");
  export_weights(3);
  EXPECT_EQ(verdict("best.pt"), "PASS declared");
  second.files.erase("best.pt");
  EXPECT_EQ(verdict("best.pt"), "PASS declared");
}

TEST_F(SavedFiles, IgnoringTheNameOfTheLastCheckpointDoesNotExcuseItsWeights) {
  policy.ignore = {"last"};
  set(second, "w", floats({0, 0}));
  EXPECT_EQ(verdict("w"), "FAIL lost");
}

TEST_F(SavedFiles, AnIgnoredKeyIsIgnoredInEveryFile) {
  for (Record* run : all()) put(*run, "state.json", Value(run == &second ? 5 : 12));
  EXPECT_EQ(verdict("state.json/w"), "FAIL lost");
  policy.ignore = {"w"};
  EXPECT_EQ(verdict("state.json/w"), "PASS declared");
}

TEST_F(SavedFiles, AnAttributeOfATensorIsIgnoredWithIt) {
  saved_tensor("cache", floats({1}), floats({1}), floats({1}));
  saved("cache/scale", 1, 2, 3);
  EXPECT_EQ(verdict("cache/scale"), "FAIL lost");
  policy.ignore = {"cache"};
  EXPECT_EQ(verdict("cache/scale"), "PASS declared");
}

TEST_F(SavedFiles, ADamagedLastCheckpointFailsUnlessTheControlsIsDamaged) {
  for (const bool traced : {false, true}) {
    if (traced) probe_all();
    save(whole, {});
    damage(second, "last");
    EXPECT_THAT(kinds(), ElementsAre(Kind::kFileDamaged)) << traced;
    damage(whole, "last");
    EXPECT_THAT(kinds(), ElementsAre(Kind::kControlDamaged)) << traced;
  }
}

TEST_F(SavedFiles, ADamagedExportFailsByNameAndIsNotComparedIfTheControlsIsDamagedToo) {
  export_weights(2);
  damage(second, "best.pt");
  ASSERT_THAT(kinds(), ElementsAre(Kind::kFileDamaged));
  EXPECT_EQ(judgement.grounds.front().file, "best.pt");
  damage(whole, "best.pt");
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_TRUE(judgement.unobserved.contains("best.pt"));
}

TEST_F(SavedFiles, ADamagedSaveAtTheCutDoesNotHideWhatTheResumeLost) {
  saved("seen", 70, 50, 120);
  damage(first, "last");
  EXPECT_EQ(verdict("seen"), "FAIL lost");
}

TEST_F(SavedFiles, ACheckpointInAnUnreadFormatIsEqualOnlyIfItsBytesAre) {
  for (Record* run : all()) store_unread(*run, "last", run == &first ? "early" : "late");
  second.metrics.back().loss = 5;
  EXPECT_EQ(verdict(), "PASS");

  second.metrics.back().loss = whole.metrics.back().loss;
  store_unread(second, "last", "else");
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnreadFormat));
  probe_all();
  EXPECT_EQ(verdict(), "PASS");
  EXPECT_TRUE(judgement.unobserved.contains("checkpoint"));
}

TEST_F(SavedFiles, AnUnreadFileWithEqualBytesDoesNotHideTheRestOfItsFolder) {
  probe_all();
  saved_tensor("index", bytes("early"), bytes("late"), bytes("late"));
  for (Record* run : all()) edit(*run, "last", [](Contents& contents) { contents.unread = "a format"; });
  EXPECT_EQ(verdict(), "PASS");
  saved("seen", 70, 50, 120);
  EXPECT_EQ(verdict("seen"), "FAIL lost");
}

TEST_F(SavedFiles, AnUnreadFileWithOtherBytesDoesNotHideTheRestOfItsFolder) {
  saved_tensor("index", bytes("early"), bytes("else"), bytes("late"));
  for (Record* run : all()) edit(*run, "last", [](Contents& contents) { contents.unread = "a format"; });
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnreadFormat));
  probe_all();
  EXPECT_EQ(verdict("index"), "PASS");
  EXPECT_TRUE(judgement.unobserved.contains("checkpoint"));
  saved("seen", 70, 50, 120);
  EXPECT_EQ(verdict("seen"), "FAIL lost");
}

TEST_F(SavedFiles, AnUnreadFolderWithNoBytesToCompareIsNotEqual) {
  for (Record* run : all()) edit(*run, "last", [](Contents& contents) { contents = {.unread = "a format"}; });
  EXPECT_THAT(kinds(), ElementsAre(Kind::kUnreadFormat));
}

TEST_F(SavedFiles, AnExportInAnUnreadFormatIsListedAsNotComparedIfItsBytesDiffer) {
  export_weights(2);
  for (const std::string resumed : {"late", "else"}) {
    for (Record* run : all()) store_unread(*run, "best.pt", run == &second ? resumed : "late");
    EXPECT_EQ(verdict(), "PASS");
    EXPECT_EQ(judgement.unobserved.contains("best.pt"), resumed != "late");
  }
}

TEST_F(SavedFiles, OnAnotherWorldSizeAFileOfEachRankMayDifferButAnExportMayNot) {
  policy.tolerance.rtol = 1e-4;
  for (Record* run : all()) {
    const int ranks = run == &second ? 3 : 2;
    run->world_size = ranks;
    for (int rank = 0; rank < ranks; ++rank)
      put(*run, fmt::format("rank-{}.pt", rank), floats({float(ranks), 1}));
  }
  EXPECT_EQ(verdict("rank-1.pt"), "PASS resharded");
  export_weights(3);
  EXPECT_EQ(verdict("best.pt/w"), "FAIL lost");
}

TEST_F(SavedFiles, ExperimentsMayClearAFewNumbersButNoListOfWeights) {
  for (const std::string list : {"", "layer/"}) {
    for (Record* run : all()) save(*run, {});
    for (const char* item : {"0", "1"}) saved(list + item, 0.1, 0.2, 0.3);
    EXPECT_EQ(verdict(), "FAIL");
    EXPECT_THAT(judgement.copies, ElementsAre(list + "0", list + "1"));
    saved(list + "2", 0.1, 0.2, 0.3);
    EXPECT_EQ(verdict(), "FAIL");
    EXPECT_THAT(judgement.copies, IsEmpty());
  }
}

TEST_F(SavedFiles, ExperimentsMayNotClearACountThatTheResumeRoundedToAFloat) {
  const auto count = [](std::int64_t number) { return Tensor::from_integers({1}, std::array{number}); };
  const std::vector<std::tuple<Tensor, Tensor, bool>> table{{floats({16777216}), count(16777217), false},
                                                            {floats({12}), count(12), true},
                                                            {count(5), count(12), true},
                                                            {floats({5}), floats({12}), true}};
  for (const auto& [resumed, unbroken, is_a_copy] : table) {
    saved_tensor("seen", count(7), resumed, unbroken);
    EXPECT_EQ(verdict("seen"), "FAIL lost");
    EXPECT_EQ(judgement.copies.contains("seen"), is_a_copy) << resumed.numbers().front();
  }
}

TEST_F(SavedFiles, ACounterInTheCheckpointTellsWhichStepsItsWeightsDoNotCover) {
  first.was_ended = true;
  second.metrics.back().loss = 5;
  saved("epoch", 1, 2, 2);
  saved("tokens", 700, 1000, 1000);
  saved("score", 0.5, 9.5, 9.5);
  EXPECT_EQ(verdict(), "PASS");
  saved("step", 7, 12, 12);
  EXPECT_EQ(verdict(), "PASS");
  saved("step", 7, 10, 10);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
}

TEST_F(SavedFiles, InfiniteWeightsDoNotOutrankTheLog) {
  second.metrics.back().loss = 5;
  EXPECT_EQ(verdict(), "PASS");
  saved_tensor("w", floats({1, 7}), floats({1, INFINITY}), floats({1, INFINITY}));
  EXPECT_THAT(kinds(), ElementsAre(Kind::kLossDiverged));
}

TEST_F(SavedFiles, KeysThatHoldATimeAreIncidentalOnlyInTheTableWhereControlsDifferSo) {
  int time = 100;
  for (Record* run : all()) set(*run, fmt::format("started/{}", ++time), Value("ok"));
  EXPECT_EQ(verdict("started/103"), "PASS incidental");
  set(second, "skipped/103", Value("ok"));
  EXPECT_EQ(verdict("skipped/103"), "FAIL lost");
}

TEST_F(SavedFiles, AStringThatAnotherControlLeavesUnsetIsIncidental) {
  saved("host", "a", "b", "a");
  EXPECT_EQ(verdict("host"), "FAIL lost");
  set(again, "host", Value());
  EXPECT_EQ(verdict("host"), "PASS incidental");
}

TEST_F(SavedFiles, AValueThatFollowsTheHashSeedIsIncidentalOnlyIfTheControlOfThatSeedHasIt) {
  set(again, "w", floats({9, 9}));
  saved("order", "a b", "b a", "a b");
  EXPECT_EQ(verdict("order"), "FAIL lost");
  set(again, "order", Value("b a"));
  EXPECT_EQ(verdict("order"), "PASS incidental");
  EXPECT_TRUE(judgement.hash_seed_matters);

  drop(again, "order");
  EXPECT_EQ(verdict("order"), "FAIL lost");
  drop(second, "order");
  EXPECT_EQ(verdict("order"), "PASS incidental");
  set(again, "order", Value("b a"));
  EXPECT_EQ(verdict("order"), "FAIL lost");
}

TEST_F(SavedFiles, AnExportThatIsMissingIsNotExcusedByTheHashSeed) {
  set(again, "w", floats({9, 9}));
  export_weights(2);
  second.files.erase("best.pt");
  EXPECT_EQ(verdict("best.pt"), "FAIL lost");
  again.files.erase("best.pt");
  EXPECT_EQ(verdict("best.pt"), "FAIL lost");
}

TEST_F(SavedFiles, AnIgnoredTensorThatVariesDoesNotMakeTheTrainerNoisy) {
  float time = 0;
  for (Record* run : all()) set(*run, "timings", floats({++time, 1}));
  set(second, "w", floats({0, 0}));
  EXPECT_EQ(verdict("w"), "INCONCLUSIVE noisy");
  policy.ignore = {"timings"};
  EXPECT_EQ(verdict("w"), "FAIL lost");
}

TEST_F(SavedFiles, BytesAndWholeNumbersThatVaryDoNotMakeTheTrainerNoisy) {
  for (const auto& [usual, other] :
       {std::pair{bytes("a"), bytes("b")},
        {Tensor::from_integers({1}, std::array<std::int64_t, 1>{1}), Tensor::zeros(DType::kI64, {1})}}) {
    saved_tensor("id", usual, usual, usual);
    set(again, "id", other);
    set(second, "w", floats({0, 0}));
    EXPECT_EQ(verdict("w"), "FAIL lost");
    EXPECT_FALSE(judgement.hash_seed_matters);
  }
}

TEST_F(SavedFiles, AnotherFileNamesAComponentOnlyIfItHoldsAnRngOrAnEma) {
  for (const auto& [label, named] : {std::pair{kRng, kRng}, {kEma, kEma}, {kWeights, kOther}}) {
    export_weights(3);
    for (Record* run : all())
      edit(*run, "best.pt", [&](Contents& contents) { contents.labels["best.pt/w"] = {label}; });
    ASSERT_THAT(kinds(), ElementsAre(Kind::kFileDiffers));
    EXPECT_EQ(judgement.grounds.front().component, named);
  }
}

TEST_F(SavedFiles, AnUnseededRngIsInertOnlyIfTheResumeCarriedItOver) {
  saved("rng", "first", "first", "whole", {kRng});
  set(again, "rng", Value("again"), {kRng});
  EXPECT_EQ(verdict("rng"), "PASS inert");
  drop(first, "rng");
  EXPECT_EQ(verdict("rng"), "INCONCLUSIVE noisy");
  first.last_save.reset();
  EXPECT_EQ(verdict("rng"), "INCONCLUSIVE noisy");
}

TEST_F(SavedFiles, OnlyAnIntegerThatCountsTheStepsIsSaidToHaveStartedAgain) {
  set(second, "w", floats({0, 0}));
  saved("seen", 70, 50, 120);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kEndsOtherwise, Kind::kCounterRestarted));
  saved("seen", 70, 50, 120.0);
  EXPECT_THAT(kinds(), ElementsAre(Kind::kEndsOtherwise));
  for (Record* run : controls()) drop(*run, "seen");
  EXPECT_THAT(kinds(), ElementsAre(Kind::kEndsOtherwise));
}

}  // namespace
}  // namespace ckptcheck
