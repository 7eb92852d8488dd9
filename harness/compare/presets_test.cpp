#include "harness/compare/presets.h"

#include <gmock/gmock.h>

#include <cmath>

#include "harness/compare/diff.h"
#include "harness/formats/open.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::Contains;
using testing::EndsWith;
using testing::IsEmpty;

// Whether a preset excuses all of these changes.
bool excuses(const Tree& a, const Tree& changes) {
  Tree b = a;
  for (const auto& [key, leaf] : changes) b.insert_or_assign(key, leaf);
  return harmless_differences(a, b).size() == changes.size();
}

TEST(Presets, AnExactlyResumedLightningRunEqualsTheUnbrokenOne) {
  const Diff diff = diff_checkpoints(source_path("fixtures/pairs/unbroken.ckpt"),
                                     source_path("fixtures/pairs/resumed.ckpt"), {});
  EXPECT_THAT(diff.differences, IsEmpty());
  EXPECT_THAT(diff.ignored, Contains(EndsWith("/best_model_path")));
  EXPECT_THAT(diff.ignored, Contains("callbacks/Timer/time_elapsed/train"));
}

TEST(Presets, LightningsCountersMayMoveOnlyTogetherAndItsBestModelMustStay) {
  const Tree run = open_tree(source_path("fixtures/pairs/unbroken.ckpt"));
  const std::string epochs = "loops/fit_loop/epoch_progress/current/";
  const auto moved_by = [&](std::int64_t shift) {
    Tree changes;
    for (const std::string& key : {std::string("epoch"), epochs + "completed"})
      changes[key] = Value(*std::get<Value>(run.at(key)).as<std::int64_t>() + shift);
    return changes;
  };
  EXPECT_TRUE(excuses(run, moved_by(1)));
  EXPECT_FALSE(excuses(run, moved_by(-3)));
  EXPECT_FALSE(excuses(run, {{"epoch", Value(9)}}));
  EXPECT_FALSE(excuses(run, {{epochs + "completed", Value(9)}}));
  EXPECT_FALSE(excuses(run, {{"loops/fit_loop/epoch_loop.batch_progress/current/completed", Value(0)}}));
  for (const std::string& key : keys_of(run)) {
    if (!key.ends_with("/best_model_path")) continue;
    EXPECT_TRUE(excuses(run, {{key, Value("other/epoch=3-step=8-v1.ckpt")}}));
    EXPECT_FALSE(excuses(run, {{key, Value("other/epoch=0-step=2.ckpt")}}));
  }
}

TEST(Presets, TrainersSpeedsAndFoldersAreExcusedAndItsStateIsNot) {
  Tree run = open_tree(source_path("fixtures/checkpoints/hf_trainer/ckpt"));
  const std::string state = "trainer_state.json/";
  const std::string modules = "adapter_config.json/target_modules/";
  run[state + "best_model_checkpoint"] = Value("a/checkpoint-2");
  add_value(run, "adapter_config.json/target_modules", Value::List{"q", "v"});
  EXPECT_TRUE(excuses(run, {{state + "log_history/1/loss", Value(1.5)},
                            {state + "log_history/3/eval_runtime", Value(0.1)},
                            {state + "best_model_checkpoint", Value("b/checkpoint-2")},
                            {"training_args.bin/output_dir", Value("b")},
                            {modules + "0", Value("v")},
                            {modules + "1", Value("q")}}));
  for (const auto& change : Tree{{state + "log_history/1/learning_rate", Value(1.5)},
                                 {state + "best_model_checkpoint", Value("a/checkpoint-1")},
                                 {state + "log_history/1/loss", Value(std::nan(""))},
                                 {state + "epoch", Value(9.0)},
                                 {state + "total_flos", Tensor::zeros(DType::kF32, {1})},
                                 {modules + "0", Value("k")}})
    EXPECT_FALSE(excuses(run, {change})) << change.first;
  std::erase_if(run, [&](const auto& entry) { return entry.first.starts_with(state); });
  EXPECT_TRUE(excuses(run, {{"training_args.bin/output_dir", Value("b")}}));
}

TEST(Presets, NoneAppliesUnlessBothSidesAreTheFrameworks) {
  Tree plain{{"callbacks/Timer/left", Value(2)}};
  EXPECT_THAT(harmless_differences(
                  {{"callbacks/Timer/left", Value(1)}, {"pytorch-lightning_version", Value("2")}}, plain),
              IsEmpty());
}

}  // namespace
}  // namespace ckptcheck
