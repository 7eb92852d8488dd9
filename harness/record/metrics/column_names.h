#pragma once

#include <optional>
#include <string_view>

#include "harness/tree/text.h"

// What the name of a column says about it.
namespace ckptcheck::metrics {

// In each of these, the earlier is the better choice.
enum class StepRank {
  kExact,   // step
  kGlobal,  // global_step
  kPlain,   // Step, iter, train/iteration
  kNested,  // progress/step
  kCalls,   // _step, in which Weights & Biases counts the calls of log()
  kPlural,  // num_updates; it may also be a setting
  kBatch,   // batch_idx; `batch` may also be the batch size
  kEpoch,
};
enum class LossRank {
  kExact,     // loss
  kPerStep,   // loss_step, batch_loss
  kPlain,     // train_loss, Loss/train
  kTotal,     // total_loss
  kLanguage,  // lm_loss
  kMean,      // avg_loss, loss_epoch
  kTerm,      // d_loss, kl_loss
  kMeanOfTerm,
};

struct Meaning {
  std::optional<StepRank> step;
  std::optional<LossRank> loss;  // of training only
  bool is_split = false;         // its cells say whether a row is of training
  bool is_evaluation = false;
};

Meaning meaning_of(std::string_view name);

// In lower case: "Loss/trainStep" gives "loss", "train" and "step".
Words words_of(std::string_view name);

bool is_training_word(std::string_view word);
bool is_evaluation_word(std::string_view word);

// Whether this cell of a split column marks its row as an evaluation.
bool marks_evaluation(std::string_view column, std::string_view cell);

}  // namespace ckptcheck::metrics
