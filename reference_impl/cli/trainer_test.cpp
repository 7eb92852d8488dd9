#include <gmock/gmock.h>

#include "harness/compare/compare.h"
#include "harness/formats/json.h"
#include "harness/formats/open.h"
#include "harness/formats/safetensors.h"
#include "harness/judge/divergence.h"
#include "harness/launch/process.h"
#include "harness/record/metrics/logs.h"
#include "harness/tree/vectors.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Program : public testing::Test {
 protected:
  int train(Words arguments, const std::string& threads = "1") {
    arguments.insert(arguments.begin(), program_path("ckptcheck-trainer"));
    const Exit exit = run_process({arguments,
                                   scratch.path(),
                                   {{"CKPTCHECK_TRACE", "trace"}, {"OPENBLAS_NUM_THREADS", threads}},
                                   scratch / "log",
                                   300});
    log = read_file(scratch / "log");
    return exit.kind == Exit::Kind::kExited ? exit.code : -1;
  }

  bool same(const fs::path& a, const fs::path& b) const {
    return compare(open_tree(scratch / a), open_tree(scratch / b)).empty();
  }

  // A copy of llama-tiny with one field of its config changed.
  void write_model(const std::string& key, const Value& value) const {
    fs::copy(source_path("fixtures/llama-tiny/model"), scratch / "model",
             fs::copy_options::overwrite_existing | fs::copy_options::recursive);
    Value config = read_json(scratch / "model/config.json");
    config[key] = value;
    scratch.write("model/config.json", to_json(config));
  }

  Scratch scratch;
  std::string log;
};

TEST_F(Program, LearnsAndGivesTheSameBitsWhateverTheThreads) {
  const Words flags{"--width",   "128", "--mlp",  "512", "--lr",    "0.003",
                    "--dropout", "0.1", "--clip", "1",   "--total", "20"};
  for (const char* threads : {"1", "3"}) {
    Words arguments = flags;
    arguments.insert(arguments.end(), {"--out", threads, "--threads", threads});
    ASSERT_EQ(train(arguments, threads), 0) << log;
  }
  EXPECT_TRUE(same("1", "3"));
  const auto losses = read_log(scratch / "1/metrics.jsonl", {});
  ASSERT_EQ(losses.size(), 20);
  EXPECT_LT(losses.back().loss, 0.6 * losses.front().loss);
}

TEST_F(Program, UsesProductsThatFitTheProcessorUnlessOthersAreAskedFor) {
  if (widest_vectors() == Vectors::kBaseline) GTEST_SKIP() << "this processor has no wider vectors";
  // OpenBLAS prints the kernels' name each time that it chooses.
  const auto last_choice = [&](const std::string& setting) {
    run_process({{"env", "-u", "OPENBLAS_CORETYPE", "OPENBLAS_VERBOSE=2", setting,
                  program_path("ckptcheck-trainer"), "--out", "a", "--total", "1"},
                 scratch.path(),
                 {},
                 scratch / "log",
                 300});
    log = read_file(scratch / "log");
    const std::size_t at = log.rfind("Core: ");
    return at == std::string::npos ? "" : log.substr(at, log.find('\n', at) - at);
  };
  const std::string chosen = last_choice("UNUSED=1");
  if (chosen.empty()) GTEST_SKIP() << "this OpenBLAS was built for one processor";
  EXPECT_NE(chosen, "Core: Prescott");
  EXPECT_EQ(last_choice("OPENBLAS_CORETYPE=Prescott"), "Core: Prescott");
}

TEST_F(Program, AResumeNeedsNoFlagButTheCheckpoint) {
  ASSERT_EQ(train({"--out", "a", "--layers", "1", "--untied", "--lr", "0.02", "--seq-len", "9", "--total",
                   "6", "--save-every", "3"}),
            0);
  ASSERT_EQ(train({"--out", "b", "--resume", "a/checkpoint-3/"}), 0) << log;
  EXPECT_TRUE(same("a/checkpoint-6", "b/checkpoint-6"));
  EXPECT_EQ(train({"--out", "c", "--resume", "a/checkpoint-6", "--total", "8"}), 0);
  EXPECT_THAT(log, AllOf(HasSubstr("note: the flags change total from 6 to 8"), HasSubstr("step 7/8")));
}

TEST_F(Program, OneCommandStartsARunAndLaterContinuesIt) {
  const Words command{"--init",
                      source_path("fixtures/llama-tiny/model"),
                      "--auto-resume",
                      "--precision",
                      "bf16",
                      "--eval-every",
                      "2",
                      "--async-save",
                      "--out"};
  for (const auto& [out, stop] : {std::pair{"a", "6"}, {"b", "3"}, {"b", "6"}}) {
    Words arguments = command;
    arguments.insert(arguments.end(), {out, "--stop", stop});
    ASSERT_EQ(train(arguments), 0) << log;
  }
  EXPECT_THAT(log, testing::Not(HasSubstr("step 3/")));
  EXPECT_TRUE(same("a/checkpoint-6", "b/checkpoint-6"));
  EXPECT_TRUE(same("a/best", "b/checkpoint-6"));
}

TEST_F(Program, RawTokensAndSafetensorsTokensTrainAlike) {
  std::vector<std::int64_t> wide;
  std::string raw;
  for (int i = 0; i < 100; ++i) {
    wide.push_back(200 + i);
    raw += {static_cast<char>((200 + i) & 0xFF), static_cast<char>((200 + i) >> 8)};
  }
  scratch.write("t.bin", raw);
  write_safetensors({{"tokens", Tensor::from_integers({100}, wide)}}, scratch / "t");
  ASSERT_EQ(train({"--out", "a", "--vocab", "300", "--total", "2", "--tokens", "t.bin"}), 0) << log;
  ASSERT_EQ(train({"--out", "b", "--vocab", "300", "--total", "2", "--tokens", "t"}), 0) << log;
  EXPECT_TRUE(same("a", "b"));
}

TEST_F(Program, BadInputIsRefusedBeforeAnythingIsWritten) {
  ASSERT_EQ(train({"--out", "good", "--stop", "3"}), 0);
  scratch.write("short.txt", "abc");
  const auto batch = [&](const char* name, const std::vector<std::int64_t>& inputs,
                         const std::vector<std::int64_t>& targets) {
    write_safetensors({{"inputs", Tensor::from_integers({std::ssize(inputs)}, inputs)},
                       {"targets", Tensor::from_integers({std::ssize(targets)}, targets)}},
                      scratch / name);
  };
  batch("ragged", {1, 2}, {1});
  batch("outside", {1, 256}, {1, 1});
  batch("ignored", {1}, {-100});
  const std::vector<std::pair<Words, const char*>> table{
      {{"--stop", "13"}, "--stop 13 is past --total 12"},
      {{"--lr", "nan"}, "lr: must be finite"},
      {{"--dropout", "1"}, "dropout: must be below 1"},
      {{"--schedule", "cosin"}, "did you mean \"cosine\"?"},
      {{"--heads", "3"}, "3 heads cannot be shared"},
      {{"--width", "30"}, "does not split"},
      {{"--width", "12"}, "cannot be 3 wide"},
      {{"--layers", "0"}, "--layers"},
      {{"--accumulate", "0"}, "accumulate: must be between"},
      {{"--precision", "fp8"}, "precision: unknown name"},
      {{"--loss-scale", "-1"}, "loss_scale: must be finite and between"},
      {{"--resume", "good/checkpoint-3", "--ema", "0.5"}, "change ema from 0 to 0.5, and with it"},
      {{"--resume", "good/checkpoint-3", "--accumulate", "2"}, "change accumulate from 1 to 2, and with it"},
      {{"--fault", "optimizer-state-droped"}, "did you mean \"optimizer-state-dropped\"?"},
      {{"--fault", "moments-dropped"}, "unknown fault \"moments-dropped\""},
      {{"--text", "short.txt"}, "3 tokens, too few"},
      {{"--text", "short.txt", "--vocab", "98"}, "short.txt: item 1: token 98 is outside"},
      {{"--tokens", "short.txt"}, "odd number of bytes"},
      {{"--tokens", "ragged"}, "has no tensor \"tokens\""},
      {{"--batch", "ragged"}, "not [2] and [1]"},
      {{"--batch", "outside"}, "inputs: item 1: token 256"},
      {{"--batch", "ignored"}, "there is no loss"},
      {{"--resume", ""}, "empty path"},
      {{"--resume", "absent"}, "absent: no such folder"},
      {{"--resume", "good"}, "not a complete checkpoint"},
      {{"--resume", "good/checkpoint-3", "--stop", "2"}, "at step 3, past the stop at 2"},
      {{"--resume", "good/checkpoint-3", "--heads", "2"}, "change num_attention_heads from 4 to 2"},
      {{"--resume", "good/checkpoint-3", "--seq-len", "8"}, "trained on other data"},
      {{"--init", "good/checkpoint-3", "--untied"}, "missing lm_head.weight"}};
  for (auto [arguments, cause] : table) {
    arguments.insert(arguments.end(), {"--out", "bad"});
    EXPECT_EQ(train(arguments), 2) << cause;
    EXPECT_THAT(log, HasSubstr(cause));
    EXPECT_FALSE(fs::exists(scratch / "bad")) << cause;
  }
}

TEST_F(Program, AModelThatWeWouldComputeDifferentlyIsRefused) {
  const std::vector<std::tuple<const char*, Value, const char*>> table{
      {"model_type", "gpt2", "model_type: unknown name"},
      {"hidden_act", "gelu", "hidden_act: unknown name"},
      {"attention_bias", true, "no biases"},
      {"num_key_value_heads", 3, "cannot be shared"},
      {"rope_parameters", Value::Table{{"rope_type", "yarn"}}, "unknown name \"yarn\""},
      {"intermediate_size", 99, "but the model needs F32[99, 48]"}};
  for (const auto& [key, value, cause] : table) {
    write_model(key, value);
    EXPECT_EQ(train({"--out", "bad", "--init", "model"}), 2) << key;
    EXPECT_THAT(log, AllOf(HasSubstr("model/"), HasSubstr(cause)));
  }
}

TEST_F(Program, ACheckpointAndATraceOfVersion1StillOpenWhole) {
  const fs::path folder = source_path("fixtures/formats/v1");
  ASSERT_EQ(train({"--out", "a", "--resume", folder / "checkpoint-2"}), 0) << log;
  const Trace then = read_trace(folder / "trace.jsonl");
  const Trace now = read_trace(scratch / "trace");
  EXPECT_EQ(then.end.value().state.size(), 6);
  EXPECT_TRUE(compare_states(now.start.value().state, then.end.value().state, 2, Phase::kStart).empty());
  EXPECT_EQ(now.steps.size(), 10);
}

TEST_F(Program, ACheckpointOfVersion1WithEveryOptionalFileStillOpensWhole) {
  const fs::path folder = source_path("fixtures/formats/v1/checkpoint-4");
  ASSERT_EQ(train({"--out", "a", "--resume", folder, "--stop", "4"}), 0) << log;
  Tree then = open_tree(folder);
  Tree now = open_tree(scratch / "a/checkpoint-4");
  EXPECT_TRUE(then.contains("gradients.safetensors/model.norm.weight"));
  std::erase_if(then, [](const auto& entry) { return entry.first.starts_with("manifest"); });
  std::erase_if(now, [&](const auto& entry) { return !then.contains(entry.first); });
  EXPECT_TRUE(compare(now, then).empty());
}

}  // namespace
}  // namespace ckptcheck
