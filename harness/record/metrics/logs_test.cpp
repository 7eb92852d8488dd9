#include "harness/record/metrics/logs.h"

#include <gmock/gmock.h>

#include <chrono>

#include "harness/formats/json.h"
#include "testing/caps.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

constexpr const char* kFromOne = "1:0.5 2:0.25 3:0.125 4:0.0625";
constexpr const char* kFromZero = "0:1 1:0.5 2:0.25 3:0.125";

std::string fixture(const std::string& name) { return read_file(source_path("fixtures/logs") / name); }

class Logs : public testing::Test {
 protected:
  // "1:0.5 2:0.25", or the error without the folder.
  std::string read(std::string_view content, std::uint64_t from = 0, bool may_be_cut_short = false) const {
    try {
      Words rows;
      for (const auto& [step, loss] : read_log(scratch.write("log", content), format, from, may_be_cut_short))
        rows.push_back(fmt::format("{}:{}", step, loss));
      return join(rows, " ");
    } catch (const PlacedError& error) {
      return std::string(error.what()).substr(scratch.path().string().size() + 1);
    }
  }
  std::string growing(std::string_view content) const { return read(content, 0, true); }
  std::string after(const std::string& inherited, const std::string& own) const {
    return read(inherited + own, inherited.size());
  }

  std::vector<std::string> find(const std::string& place) const {
    const std::vector<fs::path> found = find_logs(scratch.path(), place);
    return {found.begin(), found.end()};
  }
  void touch(const std::string& name, int age_in_seconds = 0) const {
    fs::last_write_time(scratch.write(name, ""), now - std::chrono::seconds(age_in_seconds));
  }

  Scratch scratch;
  LogFormat format;
  fs::file_time_type now = fs::file_time_type::clock::now();
};

const std::vector<std::pair<std::string, std::string>>& real_logs() {
  static const std::vector<std::pair<std::string, std::string>> kLogs{
      {"events.out.tfevents.simple", kFromOne},
      {"events.out.tfevents.float", kFromOne},
      {"events.out.tfevents.double", kFromOne},
      {"events.out.tfevents.content", kFromOne},
      {"events.out.tfevents.lightning", kFromZero},
      {"lightning.csv", kFromZero},
      {"pandas.csv", kFromOne},
      {"pandas.tsv", kFromOne},
      {"pandas-excel.csv", kFromOne},
      {"pandas.json", kFromOne},
      {"trainer_state.json", kFromOne}};
  return kLogs;
}

TEST_F(Logs, WhatRealWritersLogIsReadWithNothingStated) {
  for (const auto& [name, losses] : real_logs()) EXPECT_EQ(read(fixture(name)), losses) << name;
}

TEST_F(Logs, AGrowingFileGivesTheFirstOfItsLossesAtEveryLength) {
  for (const auto& [name, losses] : real_logs()) {
    const std::string whole = fixture(name);
    std::string before;
    // Less than that has no content to be told by.
    for (std::size_t size = 12; size <= whole.size(); ++size) {
      const std::string so_far = growing(whole.substr(0, size));
      ASSERT_THAT(so_far, StartsWith(before)) << name << " at " << size;
      ASSERT_THAT(losses + " ", StartsWith(so_far.empty() ? "" : so_far + " ")) << name << " at " << size;
      before = so_far;
    }
    EXPECT_EQ(before, losses) << name;
  }
}

TEST_F(Logs, AFileWithNoTrainingRowsHasNoLosses) {
  for (const char* content :
       {"", " \n", "# soon\n", "step,loss\n", "step,loss \n", "[]", "{}", "step,val_loss\n1,2\n",
        "step,split,loss\n1,val,2\n", R"({"step": 1, "eval": {"loss": 2}})"}) {
    format = {};
    EXPECT_EQ(read(content), "") << content;
    format.loss = "objective";
    if (content != std::string_view("{}")) {
      EXPECT_EQ(read(content), "") << content;
    }
  }
}

TEST_F(Logs, AHugeFileIsRefusedUnread) {
  const fs::path file = scratch.write("log", "");
  fs::resize_file(file, kLargestJsonLines + 1);
  EXPECT_THAT(error_of([&] { read_log(file, {}); }), HasSubstr("log: larger than 512.0 MiB"));
  EXPECT_EQ(read(repeated("{}\n", 2'000'001)), "log: has more than 2000000 lines");
}

TEST_F(Logs, JsonLinesWithoutAStepOrALossArePassedOver) {
  EXPECT_EQ(
      read("{\"loss\": \"mse\", \"steps\": 9}\r\n\r\n{\"step\": 1, \"eval\": 2}\n{\"loss\": 3}\n"
           "{\"step\": 1, \"loss\": null}\n{\"step\": 2, \"loss\": NaN}\n{\"step\": 3, \"loss\": \"-inf\"}"),
      "2:nan 3:-inf");
  EXPECT_EQ(read(R"({"loss": "mse", "steps": 9})"), "");
}

TEST_F(Logs, AWrongTypeNamesTheFileAndTheLine) {
  const std::vector<std::pair<std::string, std::string>> table{
      {R"({"step": 2, "loss": "low"})", "loss: expected a number, found text"},
      {R"({"step": 2, "loss": [1]})", "loss: expected a number, found a list"},
      {R"({"step": 2.5, "loss": 1})", "step: expected a whole number, found 2.5"},
      {R"({"step": 1e30, "loss": 1})", "step: expected a whole number"},
      {R"({"step": -1, "loss": 1})", "step: must be at least 0"},
      {"3", "expected a table"},
      {R"({"step": 2, "lo)", "not valid JSON"}};
  for (const auto& [row, cause] : table)
    EXPECT_THAT(read("{\"step\": 1, \"loss\": 1}\n" + row + "\n"), StartsWith("log:2: " + cause));
  EXPECT_THAT(read(R"({"step": 2, "loss": [1]})"), StartsWith("log:1: loss: expected a number"));
  EXPECT_THAT(read("step,loss\n1,1\n2,low\n"), StartsWith("log:3: loss: expected a number"));
  EXPECT_THAT(read(R"([{"step": 2, "loss": true}])"), StartsWith("log: row 1: loss: expected a number"));
}

TEST_F(Logs, StepsMayBeFloatsOrStrings) {
  EXPECT_EQ(read(R"([{"step": 3.0, "loss": 1}, {"step": "4", "loss": "0.5"}])"), "3:1 4:0.5");
  EXPECT_EQ(read("step,loss\n9223372036854775807,1\n"), "9223372036854775807:1");
}

TEST_F(Logs, OneJsonDocumentMayHoldRowsOrColumns) {
  for (
      const char* content :
      {R"({"step": [1, 2], "loss": [0.5, 0.25], "val_loss": [9], "betas": [0.9, 0.99]})",
       R"({"train": {"step": [1, 2], "loss": [0.5, 0.25]}, "val": {"step": [1, 2], "loss": [9, 9]}})",
       R"({"step": 2, "history": [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]})",
       R"({"val": [{"step": 1, "loss": 9}], "train": [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]})",
       "{\n \"steps\": [1, 2],\n \"losses\": [0.5, 0.25]\n}\n"}) {
    EXPECT_EQ(read(content), "1:0.5 2:0.25") << content;
    EXPECT_EQ(growing(content), "1:0.5 2:0.25") << content;
    EXPECT_EQ(read(content, 9), "1:0.5 2:0.25") << content;
    EXPECT_EQ(after(content, ""), "") << content;
  }
  EXPECT_THAT(read(R"({"step": [1, 2, 3], "loss": [1, 2]})"), HasSubstr("no row has a step beside \"loss\""));
}

TEST_F(Logs, AFirstLineWithListsIsStillARow) {
  EXPECT_EQ(read(R"({"step": 1, "loss": 0.5, "heads": [{"step": 7, "loss": 9}], "losses": [1, 2]})"),
            "1:0.5");
}

TEST_F(Logs, OnlyRowsThatStartAtTheOffsetAreReturned) {
  EXPECT_EQ(after("{\"step\": 1, \"loss\": 1} \n", "{\"step\": 2, \"loss\": 2}\n"), "2:2");
  EXPECT_EQ(after("{\"step\": 1, \"lo \n", "{\"step\": 2, \"loss\": 2}\n"), "2:2");
  EXPECT_EQ(after("{\"step\": 1, \"loss\": 1} \n", "{\"step\": 1, \"train_loss\": 9}\n"), "");
  EXPECT_EQ(after("step,loss \n", "2,2\n"), "2:2");
  EXPECT_EQ(after("\xEF\xBB\xBFstep,loss\r\n1,\"1\"\r \n", "2,2\r\n"), "2:2");
  EXPECT_EQ(after("step,loss\n1", ",1\n2,2\n"), "2:2");
  EXPECT_EQ(read("step,loss\n1,1\n", 99), "");
  const auto utf16 = [](std::string_view ascii) {
    std::string wide;
    for (const char letter : ascii) wide += {letter, '\0'};
    return wide;
  };
  EXPECT_EQ(after("\xFF\xFE" + utf16("step,loss\n1,1\n"), utf16("2,2\n")), "2:2");
  EXPECT_EQ(
      after("\xFF\xFE" + std::string(2, '\0') + utf16(utf16("step,loss\n1,1\n")), utf16(utf16("2,2\n"))),
      "2:2");
  EXPECT_EQ(after(fixture("events.out.tfevents.simple"), fixture("events.out.tfevents.double")), kFromOne);
}

TEST_F(Logs, ATornLastRowIsDroppedOnlyIfThereMayBeOne) {
  EXPECT_EQ(growing("step,loss\n1,0.5\n2,0.2"), "1:0.5");
  EXPECT_EQ(read("step,loss\n1,0.5\n2,0.2"), "1:0.5 2:0.2");
  EXPECT_EQ(growing("{\"step\": 1, \"loss\": 1}\n{\"st"), "1:1");
  EXPECT_EQ(growing("[\n{\"step\": 1, \"loss\": 1},\n{\"st"), "1:1");
  EXPECT_THAT(read("[\n{\"step\": 1, \"loss\": 1},\n{\"st"), StartsWith("log:3: not valid JSON"));
  EXPECT_EQ(read("step,loss\n1,\"1\n2,2\n"), "log:2: a quote in this row is never closed");
}

TEST_F(Logs, CsvIsReadHoweverItIsSpelt) {
  for (const char* content : {
           "step, loss\n1, 0.5\n2, 0.25\n",
           "\"step\",\"loss\"\r\r\n\"1\",\"0.5\"\r\r\n\"2\",\"0.25\"\r\r\n",
           "step,loss\r1,0.5\r2,0.25\r",
           "step;loss\n1;0,5\n2;2.5e-1\n",
           "step\tlr\tloss\n1\t\t0.5\n2\t1\t0.25\n",
           "step,loss\n1,0.5\nstep,loss\n2,0.25\n",
           "step,loss\n1,0.5\nloss,lr,step\n0.25,1,2\n",
           "# it's \"a run\nstep,loss\n1,0.5\n\n# resumed, at 1\n2,0.25\n",
           "Run of today\nlr,0.1\nstep,loss\n1,0.5,\n,\n2,0.25\nDone\n",
           "# step,loss\n1.0e+00,5.0e-01\n2.0e+00,2.5e-01\n",
           "step,loss\n0,None\n1,tensor(0.5)\n2,\"tensor([0.2500], device='cuda:0')\"\n",
           "loss,step\ntensor(0.5, grad_fn=<MseLossBackward0>),1\nnp.float32(0.25),2\n",
       })
    EXPECT_EQ(read(content), "1:0.5 2:0.25") << content;
  EXPECT_EQ(read("step,loss\n1,nan\n2,inf\n3,-Infinity\n"), "1:nan 2:inf 3:-inf");
}

TEST_F(Logs, ATableThatCannotBeReadSaysWhy) {
  EXPECT_THAT(read("1,0.5\n2,0.25\n"), StartsWith("log:1: the file has no header"));
  EXPECT_THAT(read("step,loss\n1,0,5\n"), StartsWith("log:2: the row has 3 cells"));
  EXPECT_THAT(read("step;loss\n1,000;0,5\n"), StartsWith("log:2: step: expected a whole number"));
  EXPECT_THAT(read("t,loss\n1,0.5\n"), AllOf(HasSubstr("\"t\", \"loss\""), HasSubstr("metrics_step")));
  for (const char* text : {"step 1 loss 0.5\n", "[INFO] step 1, loss 0.5\n[INFO] step 2, loss 0.4\n"})
    EXPECT_THAT(read(text), AllOf(StartsWith("log:1: this is not"), HasSubstr("metrics_pattern")));
}

TEST_F(Logs, OrdinaryNamesNeedNotBeStated) {
  for (const char* step : {"global_step", "iter", "iteration", "_step", "Step", "trainer/global_step",
                           "iter_num", "num_updates", "globalStep"})
    EXPECT_EQ(read(fmt::format("epoch,step_time,max_steps,{},loss\n0,7,8,3,1\n", step)), "3:1") << step;
  for (const char* loss : {"train_loss", "train/loss", "Loss/train", "training_loss", "loss_step", "lm_loss",
                           "Training Loss", "total_loss", "avg_loss", "trainloss"})
    EXPECT_EQ(read(fmt::format("step,val_loss,loss_scale,aux_loss,{}\n3,7,8,9,1\n", loss)), "3:1") << loss;
  EXPECT_EQ(read(R"({"step": 3, "train": {"loss": 1}, "val": {"loss": 9}})"), "3:1");
  EXPECT_EQ(read("step,mse_loss\n3,1\n"), "3:1");
}

TEST_F(Logs, TheLossOfOneStepIsPreferredToAMean) {
  EXPECT_EQ(read("step,running_loss,train_loss\n3,9,1\n"), "3:1");
  EXPECT_EQ(read("step,train_loss,batch_loss\n3,9,1\n"), "3:1");
}

TEST_F(Logs, EpochsCountOnlyIfNothingFinerDoes) {
  EXPECT_EQ(read("epoch,loss,val_loss\n0,1,9\n1,2,9\n"), "0:1 1:2");
  EXPECT_EQ(read("epoch,batch,loss\n0,32,1\n1,32,2\n"), "0:1 1:2");
  EXPECT_EQ(read(R"([{"step": 5, "train_loss": 1}, {"epoch": 0, "loss": 9}])"), "5:1");
}

TEST_F(Logs, ACounterWithinTheEpochIsNotTheStep) {
  EXPECT_EQ(read("epoch,step,global_step,loss\n1,0,4,1\n1,1,5,2\n"), "4:1 5:2");
  EXPECT_EQ(read("epoch,step,global_step,loss\n1,4,5,1\n"), "4:1");
  EXPECT_THAT(read("epoch,batch,loss\n0,0,1\n0,1,1\n1,0,1\n"), StartsWith("log:4: \"batch\" starts again"));
}

TEST_F(Logs, EvaluationsAndClosingSummariesAreNotTrainingRows) {
  EXPECT_EQ(read("step,mode,loss\n1,train,1\n1,Validation,9\n1,test,9\n2,,2\n"), "1:1 2:2");
  EXPECT_EQ(read(R"([{"step": 1, "loss": 1, "val_loss": 9}, {"step": 1, "train_loss": 9}])"), "1:1");
  EXPECT_EQ(read(R"([{"step": 4, "train_loss": 9, "train_steps_per_second": 1}])"), "");
}

TEST_F(Logs, AnAmbiguousFileListsItsColumnsAndTheKeyToSet) {
  const char* gan = "step,d_loss,g_loss\n1,2,3\n";
  EXPECT_THAT(read(gan), AllOf(StartsWith("log: "), HasSubstr("\"d_loss\", \"g_loss\"; set metrics_loss")));
  EXPECT_THAT(read("iter,update,loss\n4,1,3\n"), HasSubstr("\"iter\", \"update\"; set metrics_step"));
  EXPECT_EQ(read("iter,update,loss\n1,1,3\n"), "1:3");
  format.loss = "g_loss";
  EXPECT_EQ(read(gan), "1:3");
}

TEST_F(Logs, StatedColumnsAreUsedWhateverTheirNames) {
  format = {"clock/t", "out/objective"};
  EXPECT_EQ(read(R"({"step": 9, "loss": 9, "clock": {"t": 1}, "out": {"objective": 2}})"), "1:2");
  format = {"samples", "Loss/test"};
  EXPECT_EQ(read(fixture("events.out.tfevents.simple")), "8:9 16:9 24:9 32:9");
}

TEST_F(Logs, AStatedColumnThatNoRowHasGetsTheNearestName) {
  format.loss = "g_los";
  EXPECT_EQ(read("step,g_loss\n1,2\n"),
            "log: no row has \"g_los\", which metrics_loss names; did you mean \"g_loss\"?");
  EXPECT_EQ(growing("step,g_loss\n1,2\n"), "");
}

TEST_F(Logs, EveryDamagedByteOfAnEventFileIsNoticed) {
  const std::string whole = fixture("events.out.tfevents.content");
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    const fs::path file = scratch.write("events.out.tfevents.1", damaged);
    ASSERT_THAT(error_of([&] { read_log(file, {}, 0, true); }), HasSubstr("checksum")) << at;
  }
  EXPECT_THAT(read(whole.substr(0, whole.size() - 1)), HasSubstr("ends in the middle of an event"));
}

TEST_F(Logs, APatternReadsTheLinesThatItMatches) {
  format.pattern = R"(^step (?P<step>\S+) loss (?P<loss>\S+)$)";
  EXPECT_EQ(read("hello \xFF\nstep 1 loss \x1b[1;32m0.5\x1b[0m\r\nstep 1,000 loss nan\n"), "1:0.5 1000:nan");
  EXPECT_EQ(after("step 1 loss 1\n", "step 2 loss 2\n"), "2:2");
  EXPECT_EQ(growing("step 1 loss 1\nstep 2 loss 0."), "1:1");
  EXPECT_THAT(read("\nstep 1 loss low\n"),
              StartsWith("log:2: the loss of metrics_pattern: expected a number"));
}

TEST_F(Logs, AProgressBarGivesOneRowForEachStep) {
  format.pattern = R"(loss=(?P<loss>[^,]+), step=(?P<step>\d+))";
  EXPECT_EQ(read(fixture("tqdm.txt")), kFromOne);
  EXPECT_EQ(read("\rloss=1, step=1\rloss=1, step=2\rloss=2, step=2\n"), "1:1 2:2");
  EXPECT_EQ(read("loss=1, step=1\nloss=1, step=1\nloss=2, step=1\n"), "1:1 1:2");
}

TEST(LogPattern, ItMustCompileAndNameAStepAndALoss) {
  const auto check = [](const Value& pattern) {
    return error_of([&] { check_log_pattern(Node(pattern, "t.toml", 3)); });
  };
  EXPECT_EQ(check("(?P<step>.) (?P<loss>.)"), "no error");
  EXPECT_THAT(check("(?P<loss>.)"), StartsWith("t.toml:3: the pattern has no group named \"step\""));
  EXPECT_THAT(check("(?P<step>.)"), HasSubstr("no group named \"loss\""));
  EXPECT_THAT(check("(?P<step>."), HasSubstr("not a valid RE2 expression"));
  EXPECT_THAT(check("(?<step>.) (?<loss>.)"), testing::AnyOf("no error", HasSubstr("as (?P<loss>...)")));
}

TEST_F(Logs, AGlobMatchesWithinOnePartOfAPathOldestFirst) {
  touch("v[1]/version_10/m.csv");
  touch("v[1]/version_9/m.csv");
  touch("v[1]/version_11/m.csv", 5);
  touch("v[1]/version_9/deeper/m.csv");
  touch("v[1]/version_9/.m.csv");
  EXPECT_THAT(find("v[1]*/version_*/*.csv"),
              ElementsAre("v[1]/version_11/m.csv", "v[1]/version_9/m.csv", "v[1]/version_10/m.csv"));
  EXPECT_THAT(find("./v[1]/version_9/m.csv"), ElementsAre("v[1]/version_9/m.csv"));
  EXPECT_THAT(find("absent/*.csv"), IsEmpty());
  EXPECT_THAT(find("m.csv"), IsEmpty());
}

TEST_F(Logs, AFolderStandsForItsEventFilesEachOnce) {
  touch("tb/test/events.out.tfevents.2");
  touch("tb/a/train/events.out.tfevents.1", 5);
  touch("tb/a/validation/events.out.tfevents.1");
  touch("tb/hparams.yaml");
  fs::create_directory_symlink(".", scratch / "tb/z");
  for (const char* place : {"tb", "tb/", "t*", ".", ""})
    EXPECT_THAT(find(place),
                ElementsAre("tb/a/train/events.out.tfevents.1", "tb/test/events.out.tfevents.2"));
}

}  // namespace
}  // namespace ckptcheck
