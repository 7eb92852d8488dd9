#include "reference_impl/train/training.h"

#include <gmock/gmock.h>

#include <numeric>

#include "harness/formats/hash.h"
#include "harness/formats/json.h"
#include "harness/formats/manifest.h"
#include "reference_impl/backend/cpu/cpu_backend.h"
#include "reference_impl/train/load.h"
#include "reference_impl/train/save.h"
#include "testing/scratch.h"

namespace ckptcheck::reference {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Trainer : public testing::Test {
 protected:
  Training make(std::int64_t seed, int steps = 0) const {
    const ModelConfig config{
        .vocab = 11, .width = 8, .mlp = 7, .heads = 2, .kv_heads = 1, .tasks = 2, .init_deviation = 0.3};
    Training training(*backend, config, {.lr = 0.01, .dropout = 0.2}, built_in_tokens(11), {seed, seed});
    while (training.step < steps) training.advance();
    return training;
  }

  void compile(Training& training) const {
    for (auto& task : training.tasks) task = Seams().compile(*backend, task);
  }

  static void save(Training& training, const fs::path& folder, const Seams& seams) {
    write_checkpoint(outgoing(training, seams), folder);
  }

  static void resume(Training& training, const Checkpoint& checkpoint) {
    load(training, {checkpoint}, LoadScope::kEverything, {}, [](const LoadReport&) {});
  }

  static std::string state_of(Training& training) {
    const Unwrapped unwrapped(training.tasks);
    const Checkpoint checkpoint = snapshot(training);
    std::string text = to_json(checkpoint.state);
    for (const Tree* tree : {&checkpoint.weights, &checkpoint.optimizer}) {
      for (const auto& [key, leaf] : *tree) text += hash_of(std::get<Tensor>(leaf));
    }
    return text;
  }

  Scratch scratch;
  std::unique_ptr<Backend> backend = make_cpu_backend();
};

TEST_F(Trainer, TheWholeModelsGradientMatchesFiniteDifferencesUnderDropout) {
  Training training = make(1);
  for (int task = 0; task < 2; ++task) {
    const Pass& pass = training.evaluate(task);
    const auto loss = [&] {
      training.tasks[task]->train(pass, [] {});
      return static_cast<double>(pass.loss.read().front());
    };
    for (const auto& [name, parameter] : distinct(training.tasks[task]->parameters())) {
      loss();
      const std::vector<float> gradient = parameter->gradient.read();
      const std::vector<float> value = parameter->value.read();
      const double norm =
          std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
      const auto loss_at = [&, &buffer = parameter->value](double distance) {
        std::vector<float> moved = value;
        for (std::size_t i = 0; i < moved.size(); ++i)
          moved[i] += static_cast<float>(distance * gradient[i] / norm);
        buffer.write(moved);
        return loss();
      };
      EXPECT_NEAR((loss_at(0.01) - loss_at(-0.01)) / 0.02 / norm, 1, 0.01) << name;
      parameter->value.write(value);
    }
  }
}

TEST_F(Trainer, TheWrappersKeysHaveThePrefixThatASaveMustNotLeak) {
  Training training = make(1);
  compile(training);
  EXPECT_TRUE(snapshot(training).weights.contains("original_model.model.norm.weight"));
  save(training, scratch / "c", {});
  EXPECT_TRUE(read_checkpoint(scratch / "c").weights.contains("model.norm.weight"));
}

TEST_F(Trainer, AReplayDoesNotRunTheModelsCodeUntilAWriteChangesIt) {
  Training training = make(1);
  compile(training);
  const Pass& pass = training.evaluate(0);
  Module& model = *training.tasks[0];
  int calls = 0;
  for (int i = 0; i < 3; ++i) model.train(pass, [&] { ++calls; });
  EXPECT_EQ(calls, 1);
  const double with_dropout = model.get("recorded_operations").number();
  model.set("dropout", 0);
  model.train(pass, [&] { ++calls; });
  EXPECT_EQ(calls, 2);
  EXPECT_EQ(model.get("recorded_operations").number(), with_dropout - 10);  // five sites, in both directions
}

TEST_F(Trainer, ACopyCannotBeRecorded) {
  const Floats buffer(*backend, 1);
  EXPECT_THAT(error_of([&] { backend->record([&] { buffer.write(std::vector{1.0F}); }); }),
              HasSubstr("only operations"));
  EXPECT_EQ(error_of([&] { buffer.write(std::vector{1.0F}); }), "no error");
}

TEST_F(Trainer, ALoadAfterRecordingReachesTheReplay) {
  Training saved = make(1, 3);
  save(saved, scratch / "c", {});
  Training other = make(2);
  compile(other);
  other.advance();
  other.advance();
  resume(other, read_checkpoint(scratch / "c"));
  saved.advance();
  other.advance();
  EXPECT_EQ(state_of(other), state_of(saved));
  EXPECT_EQ(other.tasks[1]->get("compilations").number(), 1);
}

TEST_F(Trainer, ARefusedLoadChangesNothing) {
  Training saved = make(1, 3);
  save(saved, scratch / "c", {});
  const std::int64_t negative = -1;
  const std::vector<std::pair<std::function<void(Checkpoint&)>, const char*>> table{
      {[](Checkpoint& c) { c.weights["task_heads.1.weight"] = c.weights["model.norm.weight"]; },
       "is F32[8], but the model needs F32[11, 8]"},
      {[](Checkpoint& c) { std::get<Tensor>(c.weights["model.norm.weight"]).dtype = DType::kF16; },
       "is F16[8]"},
      {[](Checkpoint& c) { c.optimizer["extra"] = c.weights["model.norm.weight"]; }, "unexpected extra"},
      {[&](Checkpoint& c) {
         c.optimizer["step/model.norm.weight"] = Tensor::from_integers({}, {&negative, 1});
       },
       "not a count"},
      {[](Checkpoint& c) { c.state["data"]["cursor"] = 999; }, "data.cursor: must be between"},
      {[](Checkpoint& c) { c.state["rng"] = Value::Table{}; }, "\"seed\" is missing"},
      {[](Checkpoint& c) { c.state["attributes"] = Value::List{}; }, "one table for each"},
      {[](Checkpoint& c) { c.state["attributes"].as<Value::List>()->back()["dropout"] = 1; },
       "must be below 1"}};
  Training other = make(2, 1);
  const std::string before = state_of(other);
  for (const auto& [spoil, cause] : table) {
    Checkpoint checkpoint = read_checkpoint(scratch / "c");
    spoil(checkpoint);
    EXPECT_THAT(error_of([&] { resume(other, checkpoint); }), HasSubstr(cause));
    EXPECT_EQ(state_of(other), before) << cause;
  }
}

TEST_F(Trainer, ACheckpointThatIsReadInManyPiecesLoadsWholeAndIsVerifiedToItsEnd) {
  const auto large = [&](std::int64_t seed) {
    const ModelConfig config{.vocab = 40003, .width = 32, .mlp = 7, .layers = 1, .heads = 2, .kv_heads = 1};
    return Training(*backend, config, {.batch_size = 1, .seq_len = 4, .precision = "bf16"},
                    built_in_tokens(11), {seed, seed});
  };
  Training saved = large(1);
  saved.advance();
  save(saved, scratch / "c", {});
  Training loaded = large(2);
  resume(loaded, read_checkpoint(scratch / "c"));
  EXPECT_EQ(state_of(loaded), state_of(saved));

  const fs::path file = scratch / "c" / kOptimizerFile;
  EXPECT_EQ(checksum_of(file).xxh3, hash_of(file_bytes(file)));
  std::string bytes = read_file(file);
  bytes.back() ^= 1;
  write_file(file, bytes);
  EXPECT_THAT(error_of([&] { read_checkpoint(scratch / "c"); }), HasSubstr("the file is corrupt"));
}

TEST_F(Trainer, AFileThatShrinksWhileItIsVerifiedIsAnError) {
  const Tensor bytes = file_bytes(scratch.write("large", std::string(20 << 20, 'x')));
  fs::resize_file(scratch / "large", 5 << 20);
  EXPECT_THAT(error_of([&] { hash_of_file(bytes); }), HasSubstr("the file shrank while it was read"));
}

TEST_F(Trainer, EveryFlippedBitOfTheManifestIsRefused) {
  Training training = make(1);
  save(training, scratch / "c", {});
  const std::string text = read_file(scratch / "c" / kManifestFile);
  for (std::size_t bit = 0; bit < 8 * text.size(); ++bit) {
    std::string flipped = text;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ (1 << (bit % 8)));
    fs::remove(scratch / "c" / kManifestFile);  // writing over it makes ext4 flush it, thousands of times
    write_file(scratch / "c" / kManifestFile, flipped);
    ASSERT_NE(error_of([&] { read_checkpoint(scratch / "c"); }), "no error") << flipped;
  }
}

TEST_F(Trainer, AFailedSaveKeepsTheEarlierCheckpointAndTheWrappers) {
  Training training = make(1, 1);
  compile(training);
  save(training, scratch / "c", {});
  training.advance();
  const Tasks wrappers = training.tasks;
  Seams failing;
  failing.outgoing = [](Checkpoint& checkpoint) {
    std::get<Tensor>(checkpoint.optimizer.begin()->second).read = [](auto, auto) {
      throw Error("the device is gone");
    };
  };
  EXPECT_EQ(error_of([&] { save(training, scratch / "c", failing); }), "the device is gone");
  EXPECT_TRUE(training.tasks == wrappers);
  EXPECT_EQ(read_checkpoint(scratch / "c").state_node().at("step").integer(), 1);
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

TEST_F(Trainer, ReplacingACheckpointKeepsTheUsersOwnFiles) {
  Training training = make(1, 1);
  save(training, scratch / "c", {});
  scratch.write("c/notes/tokenizer.txt", "mine");
  training.advance();
  save(training, scratch / "c", {});
  EXPECT_EQ(read_checkpoint(scratch / "c").state_node().at("step").integer(), 2);
  EXPECT_EQ(read_file(scratch / "c/notes/tokenizer.txt"), "mine");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

TEST(Loader, ServesEachSequenceOnceAnEpochInANewOrder) {
  Tokens tokens(27);
  std::iota(tokens.begin(), tokens.end(), 0);
  Loader loader(tokens, {.batch_size = 3, .seq_len = 2}, 2, 0);
  std::array<Tokens, 2> epochs;
  for (Tokens& starts : epochs) {
    for (int step = 0; step < 4; ++step) {
      const Batch batch = loader.next(step % 2);
      for (std::size_t i = 0; i < 6; ++i) EXPECT_EQ(batch.targets[i], batch.inputs[i] + 1 + step % 2);
      starts.insert(starts.end(), {batch.inputs[0], batch.inputs[2], batch.inputs[4]});
    }
    EXPECT_THAT(starts, testing::UnorderedElementsAre(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22));
  }
  EXPECT_NE(epochs[0], epochs[1]);
}

TEST(Loader, TheBuiltInEpochIsTheFiveStepsThatTheTrainerFileStates) {
  for (const int tasks : {1, 4})
    EXPECT_EQ(Loader(built_in_tokens(256), {}, tasks, 0).sequences() / Settings().batch_size, 5);
}

TEST(Schedule, WarmsUpAndThenFollowsACosine) {
  const Settings settings{.total = 6, .lr = 2, .schedule = "cosine", .warmup = 2};
  using testing::DoubleEq;
  EXPECT_THAT((std::vector{settings.lr_at(0), settings.lr_at(1), settings.lr_at(2), settings.lr_at(4),
                           settings.lr_at(9)}),
              ElementsAre(1, 2, 2, DoubleEq(1), 0));
}

}  // namespace
}  // namespace ckptcheck::reference
