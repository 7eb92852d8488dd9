#include <gmock/gmock.h>

#include "harness/record/contents.h"
#include "harness/record/origins.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using Kind = FileEvent::Kind;

// Of "file", in a run with these events. The calls are FUNCTION:LINE.
Origin origin_among(const FileEvents& events) {
  return origins_of(events, [](const std::string& path) { return path == "last.pt"; }).at("file");
}

FileEvent saves(Words calls) { return {Kind::kWrite, "last.pt", std::move(calls)}; }
FileEvent loads(Words calls) { return {Kind::kRead, "last.pt", std::move(calls)}; }
FileEvent writes(Words calls) { return {Kind::kWrite, "file", std::move(calls)}; }

TEST(Origins, AFileThatOneCallWritesWithTheCheckpointIsPartOfTheSave) {
  EXPECT_EQ(origin_among({saves({"top:9", "save:2"}), writes({"top:9", "save:3"})}), Origin::kWithSave);
  EXPECT_EQ(origin_among({saves({"top:9", "save:2", "dump:1"}), writes({"top:9", "save:3", "dump:1"})}),
            Origin::kWithSave);
}

TEST(Origins, AFileThatIsWrittenAfterTheSaveHasReturnedIsNot) {
  EXPECT_EQ(origin_among({saves({"top:9", "save:2"}), writes({"top:10"})}), Origin::kApart);
  EXPECT_EQ(origin_among({loads({"top:9", "main:1"}), saves({"top:9", "main:5", "save:2"}),
                          writes({"top:9", "main:6"})}),
            Origin::kApart);
  // trainer.train() and then trainer.save_metrics().
  EXPECT_EQ(origin_among({loads({"top:9"}), saves({"top:9"}), writes({"top:10"})}), Origin::kApart);
  EXPECT_EQ(origin_among({saves({"top:8"}), saves({"top:8"}), writes({"top:10"})}), Origin::kApart);
  EXPECT_EQ(origin_among({{Kind::kAppend, "file", {"top:1"}}}), Origin::kAppended);
}

TEST(Origins, AnExportAfterTheCallThatResumesAndSavesMakesNoSummaryPartOfASave) {
  const auto origin_after = [](const Words& load, const std::string& saved_in_training) {
    const FileEvents events{
        loads(load),
        {Kind::kWrite, saved_in_training, {"top:9"}},
        {Kind::kWrite, saved_in_training == "last.pt" ? "model.pt" : "last.pt", {"top:10"}},
        writes({"top:11"})};
    return origins_of(events, [](const std::string& path) { return path != "file"; }).at("file");
  };
  EXPECT_EQ(origin_after({"top:9"}, "last.pt"), Origin::kApart);
  EXPECT_EQ(origin_after({"top:9"}, "best.pt"), Origin::kUnknown);
  EXPECT_EQ(origin_after({"top:3"}, "last.pt"), Origin::kUnknown);
}

TEST(Origins, WhereTheCallsDoNotTellTheOriginIsUnknown) {
  EXPECT_EQ(origin_among({saves({"top:9"}), writes({"top:10"})}), Origin::kUnknown);
  EXPECT_EQ(origin_among({writes({"top:10"})}), Origin::kUnknown);
  const FileEvent save = saves({"top:9", "save:2"});
  EXPECT_EQ(origin_among({save, writes({"top:10"}), save, writes({"top:10"})}), Origin::kUnknown);
}

TEST(Origins, TheShardsOfOneSaveAreNotSeveralSaves) {
  const auto origin_beside = [](std::size_t process, std::int64_t first, std::int64_t second) {
    const FileEvents events{{Kind::kWrite, "shard-0.pt", {"top:9"}, 0, first},
                            {Kind::kWrite, "shard-1.pt", {"top:9"}, process, second},
                            {Kind::kWrite, "file", {"top:9"}, 0, second}};
    return origins_of(events, [](const std::string& path) { return path != "file"; }).at("file");
  };
  EXPECT_EQ(origin_beside(0, 4, 8), Origin::kApart);
  EXPECT_EQ(origin_beside(0, 8, 8), Origin::kUnknown);
  EXPECT_EQ(origin_beside(1, 0, 0), Origin::kUnknown);
}

TEST(Origins, WhatIsWrittenOnceIntoACheckpointIsNeverAnOutput) {
  const FileEvents events{{Kind::kWrite, "last/0.distcp", {"top:9"}, 0, 8},
                          {Kind::kWrite, "last/1.distcp", {"top:9"}, 0, 9},
                          {Kind::kWrite, "last/.metadata", {"top:9"}, 0, 9}};
  EXPECT_NE(origins_of(events, [](const std::string&) { return true; }).at("last/.metadata"), Origin::kApart);
}

TEST(Origins, AFileThatIsReadOnlyAfterASaveWasNotNeededToResume) {
  const auto is_saved = [](const std::string& path) { return path == "last.pt"; };
  FileEvents events{{Kind::kRead, "early"}, saves({}), {Kind::kRead, "early"}, {Kind::kRead, "late"}};
  EXPECT_THAT(read_only_later(events, is_saved), testing::ElementsAre("late"));
  events.push_back({Kind::kRead, "late", {}, 1});
  EXPECT_THAT(read_only_later(events, is_saved), testing::IsEmpty());
}

TEST(Labels, AnRngIsKnownByItsShapeUnderAnyName) {
  Tree tree{{"a", Tensor::zeros(DType::kU8, {5056})},
            {"b/state/state", Value(5)},
            {"b/state/inc", Value(7)},
            {"b/count", Value(1)},
            {"generator/seconds", Value(0.5)}};
  add_value(tree, "c", Value::List{3, Value::List(625, 1), Value()});
  const auto labels = labels_of(tree);
  for (const char* key : {"a", "b/state/state", "b/state/inc", "c/1/0", "c/1/624"})
    EXPECT_TRUE(labels.at(key).component == Component::kRng && !labels.at(key).generator.empty()) << key;
  for (const char* key : {"b/count", "generator/seconds"})
    EXPECT_NE(labels.at(key).component, Component::kRng) << key;
}

TEST(Contents, ADamagedFileSaysWhyAndASmallTextIsAString) {
  const Scratch scratch;
  EXPECT_THAT(read_contents(scratch.write("best.pt", ""), "best.pt", {}).damage.value(),
              testing::HasSubstr("empty"));
  const Contents text = read_contents(scratch.write("state.txt", "n = 1"), "state.txt", {});
  EXPECT_TRUE(text.is_text && !text.holds_tensors);
  EXPECT_EQ(*text.scalar("state.txt"), Value("n = 1"));
}

TEST(Contents, AShardThatASaveByMoreRanksLeftBehindIsNoPartOfThem) {
  const Scratch scratch;
  const fs::path samples = source_path("fixtures/checkpoints");
  fs::copy(samples / "dcp_1rank/ckpt", scratch / "last");
  const std::size_t keys = read_contents(scratch / "last", "", {}).tree.size();
  fs::copy(samples / "dcp_2rank/ckpt/__1_0.distcp", scratch / "last");
  scratch.write("last/rank-1.txt", "the script may read this");
  const Contents contents = read_contents(scratch / "last", "", {});
  EXPECT_FALSE(contents.tree.contains("__1_0.distcp"));
  EXPECT_TRUE(contents.tree.contains("rank-1.txt"));
  EXPECT_EQ(contents.tree.size(), keys + 1);
}

}  // namespace
}  // namespace ckptcheck
