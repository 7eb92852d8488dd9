#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "harness/compare/compare.h"
#include "reference_impl/backend/cpu/cpu_backend.h"
#include "reference_impl/backend/formulas.h"
#include "reference_impl/train/save.h"
#include "testing/scratch.h"

// That each optional kind of state computes what it claims to. The cases show that it survives a resume.
namespace ckptcheck::reference {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

class Options : public testing::Test {
 protected:
  Training make(const Settings& settings, int steps = 0) const {
    Training training(*backend, config, settings, built_in_tokens(11), {1, 1});
    while (training.step < steps) training.advance();
    return training;
  }

  static std::vector<float> embedding(const Training& training) {
    return training.trunk->embedding()->value.read();
  }

  Words shelved() const {
    Words names;
    for (const auto& [step, folder] : list_checkpoints(scratch.path())) names.push_back(std::to_string(step));
    return names;
  }

  Scratch scratch;
  std::unique_ptr<Backend> backend = make_cpu_backend();
  ModelConfig config{.vocab = 11, .width = 8, .mlp = 7, .heads = 2, .kv_heads = 1, .init_deviation = 0.3};
};

TEST(Rounding, AgreesWithTheHarnesssOwnCastsAtEveryMagnitudeAndTie) {
  for (const auto& [type, dtype] :
       {std::pair{Narrow::kBFloat16, DType::kBF16}, {Narrow::kFloat16, DType::kF16}}) {
    for (std::uint64_t bits = 0; bits < 1ULL << 32U; bits += 0x7000) {
      const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
      const double wide = value;
      std::array<std::byte, 2> narrow{};
      encode_all(dtype, {&wide, 1}, narrow.data());
      ASSERT_THAT(rounded(value, type),
                  testing::NanSensitiveFloatNear(static_cast<float>(decode(dtype, narrow.data())), 0))
          << value;
    }
  }
}

TEST_F(Options, TwoAccumulatedBatchesAreOneOfTwiceTheSize) {
  const Settings large{.total = 2, .lr = 0.01, .eps = 1e-3, .schedule = "cosine", .batch_size = 4};
  Settings halves = large;
  halves.total = 4;
  halves.batch_size = halves.accumulate = 2;
  EXPECT_EQ(embedding(make(halves, 1)), embedding(make(halves)));
  EXPECT_THAT(embedding(make(halves, 4)), Pointwise(FloatNear(1e-6F), embedding(make(large, 2))));
  EXPECT_NE(embedding(make(halves, 4)), embedding(make(halves, 2)));
}

TEST_F(Options, AnOverflowCancelsTheUpdateAndHalvesTheScaleAndCleanUpdatesDoubleIt) {
  const Training overflowed = make({.ema = 0.9, .loss_scale = 0x1p40}, 2);
  EXPECT_EQ(overflowed.accumulation.scaler.scale, 0x1p38);
  EXPECT_EQ(embedding(overflowed), embedding(make({})));
  EXPECT_EQ(overflowed.optimizer.slots().front().updates + overflowed.ema.updates, 0);

  const Training clean = make({.eps = 1e-3, .loss_scale = 256, .scale_interval = 2}, 5);
  EXPECT_EQ(clean.accumulation.scaler.scale, 1024);
  EXPECT_EQ(clean.accumulation.scaler.good_updates, 1);
  EXPECT_THAT(embedding(clean), Pointwise(FloatNear(1e-5F), embedding(make({.eps = 1e-3}, 5))));
  EXPECT_NE(embedding(clean), embedding(make({.eps = 1e-3}, 5)));
}

TEST_F(Options, TheEmasDecayWarmsUpToItsLimit) {
  Training training = make({.lr = 0.1, .ema = 0.3});
  std::vector<float> ema = embedding(training);
  for (const float decay : {2.0F / 11, 3.0F / 12, 0.3F, 0.3F}) {
    training.advance();
    const std::vector<float> now = embedding(training);
    for (std::size_t i = 0; i < now.size(); ++i) ema[i] = decay * ema[i] + (1 - decay) * now[i];
  }
  EXPECT_THAT(training.ema.weights.front().values.read(), Pointwise(FloatNear(1e-6F), ema));
}

TEST_F(Options, MasterCopiesKeepUpdatesThatAreTooSmallForBf16) {
  const Training training = make({.lr = 1e-4, .precision = "bf16"}, 3);
  const Checkpoint saved = snapshot(training);
  const auto& weights = std::get<Tensor>(saved.weights.at("model.norm.weight"));
  EXPECT_EQ(weights.show(), "BF16[8]");
  EXPECT_THAT(weights.numbers(), testing::Each(1));
  EXPECT_THAT(std::get<Tensor>(saved.masters.at("model.norm.weight")).numbers(),
              testing::Each(testing::Ne(1)));
  std::vector<float> masters = training.optimizer.masters.front().values.read();
  for (float& value : masters) value = rounded(value, Narrow::kBFloat16);
  EXPECT_EQ(embedding(training), masters);
}

TEST_F(Options, EachGroupHasItsOwnRateAndDecay) {
  const Tree fresh = in_memory(snapshot(make({}))).weights;
  const auto after_a_step = [&](const Settings& settings) {
    return in_memory(snapshot(make(settings, 1))).weights;
  };
  const Tree grouped = after_a_step({.weight_decay = 1, .embedding_lr_factor = 0, .norm_decay_factor = 0});
  const auto same = [&](const char* key, const Tree& other) {
    return compare(subtree(grouped, key), subtree(other, key)).empty();
  };
  EXPECT_TRUE(same("model.embed_tokens.weight", fresh));
  EXPECT_TRUE(same("model.norm.weight", after_a_step({.weight_decay = 0})));
  EXPECT_TRUE(same("model.layers.0.mlp.up_proj.weight", after_a_step({.weight_decay = 1})));
  EXPECT_FALSE(same("model.norm.weight", after_a_step({.weight_decay = 1})));
}

TEST_F(Options, TheRunningMeanFollowsTrainingAloneAndCentresTheState) {
  config.running_mean = true;
  Training training = make({.lr = 0});
  const auto mean = [&] {
    return std::get<Tensor>(snapshot(training).weights.at("model.running_mean")).numbers();
  };
  const std::vector<float> before = training.evaluate(0).normed.read();
  EXPECT_THAT(mean(), testing::Each(0));
  const std::vector<float> seen = training.advance().pass->normed.read();
  double first_column = 0;
  for (std::size_t i = 0; i < seen.size(); i += 8) first_column += seen[i] / 64.0;
  EXPECT_NEAR(mean().front(), 0.1 * first_column, 1e-6);
  EXPECT_NEAR(training.evaluate(0).normed.read().front(), before.front() - mean().front(), 1e-6);
  EXPECT_FALSE(snapshot(training).optimizer.contains("step/model.running_mean"));
}

TEST(Loader, AShuffleBufferServesAllThatItReadsButWhatItHolds) {
  Tokens tokens(21);
  std::iota(tokens.begin(), tokens.end(), 0);
  Loader loader(tokens, {.batch_size = 1, .seq_len = 1, .shuffle_buffer = 4}, 1, 0);
  std::vector<std::int64_t> served(37);
  for (std::int64_t& each : served) each = loader.next(0).inputs.front();
  EXPECT_FALSE(std::is_sorted(served.begin(), served.begin() + 10));
  served.insert(served.end(), loader.position().buffer.begin(), loader.position().buffer.end());
  for (int sequence = 0; sequence < 20; ++sequence)
    EXPECT_EQ(std::count(served.begin(), served.end(), sequence), 2);
}

TEST_F(Options, TheBestResultIsKeptUntilALowerLoss) {
  Training training = make({.lr = 0.01, .eval_every = 2}, 1);
  EXPECT_FALSE(training.track_best());
  training.advance();
  EXPECT_TRUE(training.track_best());
  EXPECT_EQ(training.best.loss, training.evaluate(0).loss.read().front());
  EXPECT_FALSE(training.track_best());
  EXPECT_EQ(training.best.evaluations_since, 1);
  while (training.step < 10) training.advance();
  EXPECT_TRUE(training.track_best());
  EXPECT_THAT((std::vector{training.best.step, training.best.evaluations_since}), ElementsAre(10, 0));
}

TEST_F(Options, ABackgroundSaveHoldsTheStateOfItsCallHoweverLateItIsWritten) {
  Training training = make({.ema = 0.9}, 1);
  const Checkpoint then = in_memory(snapshot(training));
  std::promise<void> trained_on;
  Seams seams;
  seams.store = [ready = trained_on.get_future().share()](const Checkpoint& checkpoint,
                                                          const CheckpointStore& store, std::int64_t step) {
    ready.wait();
    store_checkpoint(checkpoint, store, step);
  };
  Saver saver(training, {scratch.path()}, true, seams);
  saver.save_periodic();
  training.advance();
  trained_on.set_value();
  EXPECT_TRUE(saver.save_last());
  const Checkpoint saved = read_checkpoint(scratch / "checkpoint-1");
  EXPECT_TRUE(compare(saved.weights, then.weights).empty() && compare(saved.ema, then.ema).empty());
}

TEST_F(Options, RotationCountsOnlyCompleteCheckpointsAndRemovesOnlyOurFiles) {
  const Training training = make({});
  for (const int step : {1, 2, 3, 9, 20}) store_checkpoint(snapshot(training), {scratch.path()}, step);
  scratch.write("checkpoint-0/model.safetensors", "another trainer's");
  scratch.write("checkpoint-1/notes.txt", "mine");
  scratch.write("checkpoint-9/model.safetensors", "damaged");
  store_checkpoint(snapshot(training), {scratch.path(), 2}, 10);
  EXPECT_THAT(shelved(), ElementsAre("0", "1", "3", "9", "10", "20"));
  EXPECT_THAT(files_under(scratch / "checkpoint-1"), ElementsAre("notes.txt"));
  EXPECT_EQ(read_file(scratch / "checkpoint-0/model.safetensors"), "another trainer's");
}

TEST_F(Options, AFolderWithOnlyBrokenCheckpointsIsNoFreshStart) {
  EXPECT_FALSE(read_newest_checkpoint(scratch / "absent"));
  scratch.write("checkpoint-5/config.json", "{}");
  EXPECT_THAT(error_of([&] { read_newest_checkpoint(scratch.path()); }), HasSubstr("none is complete"));
  store_checkpoint(snapshot(make({}, 3)), {scratch.path()}, 3);
  EXPECT_EQ(read_newest_checkpoint(scratch.path()).value().folder.filename(), "checkpoint-3");
}

}  // namespace
}  // namespace ckptcheck::reference
