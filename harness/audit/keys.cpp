#include "harness/audit/keys.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "harness/audit/draws.h"
#include "harness/compare/component.h"
#include "harness/compare/jax_components.h"
#include "harness/formats/model_files.h"
#include "harness/inspect/inventory.h"

namespace ckptcheck::audit {
namespace {

using enum Component;

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool has_any(const Words& words, const Words& wanted) {
  return std::ranges::find_first_of(words, wanted) != words.end();
}

std::string_view own_name(std::string_view key) { return key.substr(key.find_last_of("./") + 1); }
std::string_view holder_of(std::string_view key) { return key.substr(0, key.size() - own_name(key).size()); }

std::optional<std::int64_t> count_in(const Leaf& leaf) {
  const auto number = number_in(leaf);
  return number && *number >= 0 && *number < 0x1p53 && *number == std::floor(*number)
             ? std::optional(static_cast<std::int64_t>(*number))
             : std::nullopt;
}

// Settings and logs name everything, and hold no state.
bool is_a_setting(std::string_view key) {
  static const RE2 kBranch(
      R"((^|[./])(training_args\.bin|\w*config\.json|tokenizer\w*\.json|\w*args|\w*config|cfg|hparams|hyper_parameters|\w*history|logs?)[./])");
  return RE2::PartialMatch(re2::StringPiece(key.data(), key.size()), kBranch);
}

class KeyReader {
 public:
  KeyReader(const Tree& tree, Facts& facts) : tree_(tree), facts_(facts), snapshot_(facts.snapshot) {}

  void read(const Key& key) {
    if (!key.generator.empty()) return read_generator(key);
    const auto* tensor = std::get_if<Tensor>(key.leaf);
    if (tensor != nullptr && tensor->elements() != 1) return;
    const std::string_view name = own_name(without_nnx_value(key.text));
    if (name == "count" && !optax_state_of(key.text).empty()) return read_optax_count(key);
    if (key.component == kOptimizer && is_an_update_count(key.text)) return read_update_count(key);
    if (key.component == kSchedule && key.text.ends_with("optimizer/vars/1"))
      return;  // Keras's learning rate
    if (is_a_setting(key.text)) return;
    if (has(key.text, "param_groups")) return read_learning_rate(key, name);
    if (name == "growth_interval" || name == "cur_scale") return read_scaler(key);
    if (has(key.text, "best")) return read_best(key, name);
    if (name == "last_epoch" || (key.component == kSchedule && has(key.text, "sched")))
      return read_scheduler(key, name);
    if (key.component == kEma &&
        contains({"num_updates", "n_averaged", "optimization_step", "updates", "step"}, name)) {
      if (const auto count = count_in(*key.leaf)) snapshot_.counters[key.stable] = {kEma, *count};
    } else if (key.component != kOptimizer && key.component != kBuffers) {
      read_progress(key, name);
    }
  }

 private:
  const Leaf* beside(const Key& key, std::string_view name) const {
    const auto found = tree_.find(fmt::format("{}{}", holder_of(key.text), name));
    return found != tree_.end() ? &found->second : nullptr;
  }
  std::optional<double> number_beside(const Key& key, std::string_view name) const {
    const Leaf* leaf = beside(key, name);
    return leaf != nullptr ? number_in(*leaf) : std::nullopt;
  }

  // A Mersenne Twister's words change only at every 624th draw, so its place in them counts too.
  void read_generator(const Key& key) {
    const bool is_pythons = key.text.ends_with("1/624");
    if (!std::holds_alternative<Tensor>(*key.leaf) && !is_pythons && !key.text.ends_with("state/state"))
      return;
    const Leaf* place = is_pythons ? key.leaf : beside(key, key.text.ends_with("key") ? "pos" : "2");
    const bool has_place = place != nullptr && std::holds_alternative<Value>(*place);
    snapshot_.generators[key.stable] = key.generator + (has_place ? show(*place) : "");
    const auto* tensor = std::get_if<Tensor>(key.leaf);
    if (const auto draws = tensor != nullptr ? draws_of(*tensor) : std::nullopt)
      snapshot_.draws[key.stable] = *draws;
  }

  void read_update_count(const Key& key) {
    const auto count = count_in(*key.leaf);
    if (!count) return;
    Counter& counter = snapshot_.counters[optimizer_of(key.stable)];
    counter.behind =
        *count > counter.count ? counter.parameters : counter.behind + (*count < counter.count ? 1 : 0);
    ++counter.parameters;
    counter.total += static_cast<double>(*count);
    counter.count = std::max(counter.count, *count);
  }

  // The state of a schedule is a count and nothing else. Any other count is that of the moments beside it.
  void read_optax_count(const Key& key) {
    const std::string holder(holder_of(without_nnx_value(key.text)));
    const auto first = tree_.lower_bound(holder);
    const bool is_alone = first->first == key.text &&
                          (std::next(first) == tree_.end() || !std::next(first)->first.starts_with(holder));
    if (!is_alone) return read_update_count(key);
    if (const auto count = count_in(*key.leaf)) snapshot_.counters[key.stable] = {kSchedule, *count};
  }

  // Of the first group that learns.
  void read_learning_rate(const Key& key, std::string_view name) {
    if (name != "lr" || snapshot_.learning_rate > 0) return;
    snapshot_.learning_rate = number_in(*key.leaf);
    snapshot_.initial_learning_rate = number_beside(key, "initial_lr");
  }

  void read_scaler(const Key& key) {
    const double scale = number_beside(key, "scale").value_or(number_beside(key, "cur_scale").value_or(0));
    snapshot_.scaler = {
        std::isfinite(scale) ? scale : 0,
        number_beside(key, "growth_interval").value_or(number_beside(key, "scale_window").value_or(1))};
  }

  // The schedulers inside a SequentialLR do. A ChainedScheduler has no count, so its first member's stands
  // for it.
  bool starts_at_a_milestone(const Key& key) const {
    const std::size_t at = std::min(key.text.find("/_schedulers/"), key.text.find("._schedulers."));
    if (at == std::string_view::npos) return false;
    const std::string_view member = holder_of(key.text).substr(at + 1);
    return tree_.contains(fmt::format("{}last_epoch", key.text.substr(0, at + 1))) ||
           (member != "_schedulers/0/" && member != "_schedulers.0.");
  }

  void read_scheduler(const Key& key, std::string_view name) {
    static const Words kCounts{"last_epoch", "last_step",  "current_step", "step_num", "num_steps",
                               "n_steps",    "step_count", "_step",        "step"};
    const auto found = std::ranges::find(kCounts, name);
    if (found == kCounts.end() || starts_at_a_milestone(key) || has(key.text, "after_scheduler")) return;
    const auto count = count_in(*key.leaf);
    if (!count || std::any_of(kCounts.begin(), found,
                              [&](const std::string& better) { return beside(key, better) != nullptr; }))
      return;
    Counter counter{kSchedule, *count};
    for (const char* setting :
         {"T_max", "T_0", "total_steps", "total_iters", "step_size", "gamma", "patience", "lr_lambdas/0"}) {
      if (const Leaf* leaf = beside(key, setting))
        counter.settings += fmt::format("{}={} ", setting, show(*leaf));
    }
    counter.is_lambda = has(counter.settings, "lr_lambdas");
    snapshot_.counters[key.stable] = std::move(counter);
  }

  void read_progress(const Key& key, std::string_view name) {
    static const RE2 kEpoch(R"((cur(rent)?_|completed_|start_|next_)?epochs?(_idx|_done|_completed|_num)?)");
    static const RE2 kStep(
        R"(itr?|n_?iter|n_?steps?|(cur|curr|next|last|num|completed)_(step|iter|iteration)s?|(step|iter|update)s?_(count|num|done|idx)|(global|training)_?(step|iter))");
    static const RE2 kPosition(
        R"(.*(cursor|consumed|yielded|seen).*|(.*_)?(pos|position|offset|shard|shard_id|(shard|file|chunk|example)_(idx|index))|)"
        R"((data|batch|sample|next|start|current)_(idx|index)|(batch|batches|step|steps)_in_epoch|total_(samples|tokens))");
    const re2::StringPiece piece(name.data(), name.size());
    const std::string_view inside = key.text.substr(file_of(key.text).size());
    const bool is_loaders = has(inside, "loader") || has(inside, "sampler") || has(inside, "data") ||
                            has(file_of(key.text), "sampler") || has(file_of(key.text), "dl_state");
    if (has(key.text, "loops/") && !is_loaders) return;
    if (RE2::FullMatch(piece, kEpoch) && name != "epochs") {
      // The run's own epoch is nearer the top than its sampler's.
      const auto depth = std::ranges::count(inside, '/') + std::ranges::count(inside, '.');
      const auto epoch = number_in(*key.leaf);
      if (!epoch || !std::isfinite(*epoch) || (snapshot_.epoch && depth >= epoch_depth_)) return;
      snapshot_.epoch = epoch;
      epoch_depth_ = depth;
    } else if (RE2::FullMatch(piece, kPosition) || (is_loaders && contains({"index", "idx"}, name))) {
      if (const auto count = count_in(*key.leaf);
          count && key.component != kRng && (key.component != kWeights || is_loaders))
        snapshot_.positions[key.stable] = *count;
    } else if (!snapshot_.step && !is_loaders && RE2::FullMatch(piece, kStep)) {
      snapshot_.step = count_in(*key.leaf);
    }
  }

  Better stated_direction(const Key& key) const {
    const Leaf* mode = beside(key, "mode");
    const Value* greater = key.text == "trainer_state.json/best_metric"
                               ? find_value(tree_, "training_args.bin/greater_is_better")
                               : nullptr;
    const auto is = [&](std::string_view word, bool is_greater) {
      return has(key.text, fmt::format("'mode': '{}'", word)) ||
             (mode != nullptr && show(*mode) == Value(word).show()) ||
             (greater != nullptr && *greater == Value(is_greater));
    };
    return is("min", false) ? Better::kLower : is("max", true) ? Better::kHigher : Better::kUnknown;
  }

  void read_best(const Key& key, std::string_view name) {
    static const Words kNoScores{"step", "steps",      "epoch", "epochs", "iter",  "iteration",
                                 "path", "checkpoint", "kth",   "k",      "since", "is",
                                 "idx",  "index",      "count", "time",   "lr",    "threshold",
                                 "n",    "num",        "name",  "file"};
    const auto* value = std::get_if<Value>(key.leaf);
    const auto* text = value != nullptr ? value->as<std::string>() : nullptr;
    if (text != nullptr && !text->empty() &&
        (name == "best_model_checkpoint" || (name == "best_model_path" && !has(key.text, "'monitor': None"))))
      facts_.best_checkpoints.push_back(*text);
    const Words words = words_in(name);
    const auto number = number_in(*key.leaf);
    if (!contains(words, "best") || has_any(words, kNoScores) ||
        (!number && (value == nullptr || !value->is_null())))
      return;
    if (number && std::isnan(*number)) return;
    BestScore score{number && std::isfinite(*number) ? number : std::nullopt, stated_direction(key)};
    score.is_stated = score.better != Better::kUnknown;
    if (!score.is_stated && has_any(words, {"loss", "ppl", "perplexity", "err", "error", "wer", "cer", "fid",
                                            "mse", "rmse", "mae", "nll", "bpb"}))
      score.better = Better::kLower;
    if (!score.is_stated &&
        has_any(words, {"acc", "accuracy", "f", "auc", "bleu", "iou", "miou", "map", "reward", "dice", "psnr",
                        "top", "prec"}) &&
        score.better == Better::kUnknown)
      score.better = Better::kHigher;
    snapshot_.best_scores[key.stable] = score;
  }

  const Tree& tree_;
  Facts& facts_;
  Snapshot& snapshot_;
  std::ptrdiff_t epoch_depth_ = 0;
};

}  // namespace

std::optional<double> number_in(const Leaf& leaf) {
  if (const auto* value = std::get_if<Value>(&leaf))
    return value->is_number() ? std::optional(value->number()) : std::nullopt;
  const auto& tensor = std::get<Tensor>(leaf);
  return !tensor.opaque && tensor.has_values && tensor.elements() == 1 && is_decodable(tensor.dtype)
             ? std::optional(tensor.numbers()[0])
             : std::nullopt;
}

bool is_an_update_count(std::string_view key) {
  const std::string_view name = own_name(without_nnx_value(key));
  return name == "step" || name == "step_count" || (name == "count" && !optax_state_of(key).empty()) ||
         key.ends_with("optimizer/vars/0") || (name == "iteration" && has(key, "optimizer_weights/"));
}

std::string optimizer_of(std::string_view key) {
  if (const std::string_view optax = optax_state_of(key); !optax.empty()) return std::string(optax);
  for (const std::string_view keras : {"optimizer/vars/", "optimizer_weights/"}) {
    if (const std::size_t at = key.rfind(keras); at != std::string_view::npos)
      return std::string(key.substr(0, at + keras.size() - 1));
  }
  std::size_t end = std::string_view::npos;
  std::size_t at = 0;
  for (const std::string_view part : split_after(key, "./")) {
    const std::string_view word = part.substr(0, part.size() - 1);
    if ((word == "state" && at + part.size() < key.size()) || word == "param_groups") {
      end = at;
      // A layer may be called state too, and so may all that was saved.
      if (has(key.substr(0, at), "opt")) break;
    }
    at += part.size();
  }
  if (end == std::string_view::npos) end = key.find_first_of("./", key.rfind("opt"));
  return end == std::string_view::npos ? "" : std::string(key.substr(0, end)) + "state";
}

void read_keys(const Tree& tree, const std::vector<Key>& keys, Facts& facts) {
  KeyReader reader(tree, facts);
  for (const Key& key : keys) reader.read(key);
}

}  // namespace ckptcheck::audit
