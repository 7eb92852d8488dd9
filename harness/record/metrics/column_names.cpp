#include "harness/record/metrics/column_names.h"

#include <algorithm>
#include <initializer_list>

namespace ckptcheck::metrics {
namespace {

using Choices = std::initializer_list<std::string_view>;

bool is_one_of(std::string_view word, Choices choices) {
  return std::ranges::find(choices, word) != choices.end();
}

bool has(const Words& words, Choices choices) {
  return std::ranges::any_of(words, [&](const std::string& word) { return is_one_of(word, choices); });
}

// Removes them, and says whether there were any.
bool take(Words& words, Choices choices) {
  return std::erase_if(words, [&](const std::string& word) { return is_one_of(word, choices); }) > 0;
}

void drop_filler(Words& words) {
  std::erase_if(words, is_training_word);
  take(words, {"trainer", "metric", "metrics", "log", "logs", "stats", "scalars", "charts", "data", "value",
               "current", "cur"});
}

std::optional<StepRank> rank_of_counter(Words words) {
  drop_filler(words);
  take(words, {"num", "number", "n", "no", "nb", "idx", "index", "id", "count"});
  const bool global = take(words, {"global", "optimizer", "optim", "opt"});
  take(words, {"completed", "done"});
  if (words.size() != 1) return std::nullopt;
  if (has(words, {"step", "iter", "iteration", "it", "itr", "update"}))
    return global ? StepRank::kGlobal : StepRank::kPlain;
  if (has(words, {"steps", "iters", "iterations", "updates", "batches"}))
    return global ? StepRank::kGlobal : StepRank::kPlural;
  if (has(words, {"batch"})) return StepRank::kBatch;
  if (has(words, {"epoch", "epochs"})) return StepRank::kEpoch;
  return std::nullopt;
}

std::optional<StepRank> step_rank(std::string_view name, const Words& words) {
  if (name == "step") return StepRank::kExact;
  if (name == "_step") return StepRank::kCalls;
  if (const auto rank = rank_of_counter(words)) return rank;
  const std::size_t slash = name.rfind('/');
  if (slash == std::string_view::npos || has(words, {"time", "loss", "losses"})) return std::nullopt;
  const auto rank = rank_of_counter(words_of(name.substr(slash + 1)));
  return rank ? std::optional(std::max(*rank, StepRank::kNested)) : std::nullopt;
}

std::optional<LossRank> loss_rank(std::string_view name, Words words) {
  if (name == "loss") return LossRank::kExact;
  if (!take(words, {"loss", "losses"})) return std::nullopt;
  if (has(words, {"scale", "scaler", "weight", "weights", "coef", "coeff", "fn", "function", "name", "type",
                  "best", "min", "max", "std", "var", "final", "time"}))
    return std::nullopt;
  drop_filler(words);
  take(words, {"global"});
  const bool per_step = take(words, {"step", "steps", "batch", "iter", "iteration", "raw"});
  const bool mean = take(
      words, {"avg", "average", "mean", "running", "smooth", "smoothed", "ema", "moving", "epoch", "epochs"});
  const bool total = take(words, {"total"});
  const bool language = take(words, {"lm"});
  if (!words.empty()) return mean ? LossRank::kMeanOfTerm : LossRank::kTerm;
  if (mean) return LossRank::kMean;
  if (language) return LossRank::kLanguage;
  if (total) return LossRank::kTotal;
  return per_step ? LossRank::kPerStep : LossRank::kPlain;
}

bool is_upper(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool is_lower(char letter) { return letter >= 'a' && letter <= 'z'; }

}  // namespace

bool is_training_word(std::string_view word) { return is_one_of(word, {"train", "training", "tr", "trn"}); }

bool is_evaluation_word(std::string_view word) {
  return is_one_of(word, {"val", "valid", "validate", "validation", "eval", "evaluate", "evaluation", "test",
                          "testing", "dev", "holdout", "heldout"});
}

Words words_of(std::string_view name) {
  Words words;
  std::string word;
  const auto finish = [&] {
    for (const std::string_view tail : {"loss", "step"}) {
      if (!word.ends_with(tail)) continue;
      const std::string head = word.substr(0, word.size() - tail.size());
      if (!is_training_word(head) && !is_evaluation_word(head) && head != "global") continue;
      words.push_back(head);
      word = tail;
    }
    if (!word.empty()) words.push_back(word);
    word.clear();
  };
  char before = ' ';
  for (const char letter : name) {
    if (is_upper(letter) && is_lower(before)) finish();
    if (is_upper(letter)) {
      word += static_cast<char>(letter - 'A' + 'a');
    } else if (is_lower(letter) || (letter >= '0' && letter <= '9') || (letter & 0x80) != 0) {
      word += letter;
    } else {
      finish();
    }
    before = letter;
  }
  finish();
  return words;
}

Meaning meaning_of(std::string_view name) {
  const Words words = words_of(name);
  if (std::ranges::any_of(words, is_evaluation_word)) return {.is_evaluation = true};
  if (has(words, {"config", "cfg", "args", "hparams", "params"})) return {};
  return {step_rank(name, words), loss_rank(name, words),
          words.size() == 1 &&
              has(words, {"split", "phase", "mode", "stage", "set", "subset", "event", "type", "kind"})};
}

bool marks_evaluation(std::string_view column, std::string_view cell) {
  Words words = words_of(cell);
  // As a mode or a stage, this is the opposite of production.
  if (!has(words_of(column), {"split", "set", "subset"})) take(words, {"dev"});
  return std::ranges::any_of(words, is_evaluation_word) && std::ranges::none_of(words, is_training_word);
}

}  // namespace ckptcheck::metrics
