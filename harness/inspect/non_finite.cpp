#include "harness/inspect/non_finite.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/compare/compare.h"
#include "harness/compare/component.h"
#include "harness/formats/model_files.h"
#include "harness/formats/python_types.h"
#include "harness/inspect/inventory.h"
#include "harness/inspect/survey.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// What the values of a tensor are like. The two parts of a complex number count as one element.
struct Census {
  std::uint64_t nans = 0, positive = 0, negative = 0;  // the last two count infinities
  std::optional<double> finite;                        // the first finite value
  bool has_one_finite_value = true;
  bool is_causal = true;  // each matrix is -inf above its diagonal, and finite on it

  std::uint64_t infinities() const { return positive + negative; }
};

Census census_of(const Tensor& tensor) {
  constexpr std::uint64_t kStride = 256 * kLargestBlock;
  const std::size_t rank = tensor.shape.size();
  const auto columns = static_cast<std::uint64_t>(rank > 1 ? tensor.shape[rank - 1] : 1);
  const auto rows = static_cast<std::uint64_t>(rank > 1 ? tensor.shape[rank - 2] : 1);
  const std::size_t parts = parts_of(tensor.dtype);
  Census census{.is_causal = rows > 2 && columns >= rows};
  std::vector<std::byte> buffer;
  std::vector<double> numbers;
  for (std::uint64_t first = 0; first < tensor.elements(); first += kStride) {
    const std::uint64_t count = std::min(kStride, tensor.elements() - first);
    numbers.resize(count * parts);
    decode_all(tensor.dtype, tensor.read_elements(first, count, buffer), numbers.data());
    for (std::uint64_t i = 0; i < count; ++i) {
      double number = numbers[i * parts];
      if (const double last = numbers[(i + 1) * parts - 1]; !std::isfinite(last) && !std::isnan(number))
        number = last;
      if (std::isfinite(number)) {
        if (!census.finite) census.finite = number;
        census.has_one_finite_value &= number == *census.finite;
      } else {
        ++(std::isnan(number) ? census.nans : number > 0 ? census.positive : census.negative);
      }
      if (!census.is_causal) continue;
      const std::uint64_t column = (first + i) % columns;
      const std::uint64_t diagonal = (first + i) / columns % rows + columns - rows;
      census.is_causal = column < diagonal || std::isfinite(number) == (column == diagonal);
    }
  }
  return census;
}

// A leaf's own name. An item of a list has the list's.
std::string_view own_name(std::string_view key) {
  std::size_t cut = key.find_last_of("./");
  for (; cut != std::string_view::npos && is_digits(key.substr(cut + 1)); cut = key.find_last_of("./"))
    key = key.substr(0, cut);
  return key.substr(cut + 1);
}

Words name_words(std::string_view key) {
  Words words = words_in(own_name(key));
  if (words.size() > 1 && words.back().empty()) words.pop_back();
  return words;
}

bool has_any(const Words& words, const Words& wanted) {
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return contains(wanted, word); });
}

// Words that mark a learned parameter, whatever else its name says: mask_token, max_logit_scale.
bool sounds_learned(const Words& words) {
  static const Words kWords{"weight",    "weights",    "kernel", "token",       "tokens", "embed",
                            "embedding", "embeddings", "emb",    "scale",       "gamma",  "beta",
                            "alpha",     "gain",       "temp",   "temperature", "proj",   "query",
                            "logvar",    "param",      "lora",   "table"};
  return has_any(words, kWords);
}

// Whether the name has no word but those of a running statistic: min_val, best_val_loss, running_max.
bool is_statistic(const Words& words) {
  static const Words kWords{"best",  "worst",   "worse",    "kth",    "lowest",     "highest",    "min",
                            "max",   "val",     "vals",     "value",  "valid",      "validation", "eval",
                            "train", "test",    "dev",      "loss",   "score",      "metric",     "error",
                            "err",   "acc",     "accuracy", "ppl",    "perplexity", "fid",        "wer",
                            "mse",   "rmse",    "mae",      "reward", "return",     "running",    "observed",
                            "seen",  "current", "last",     "so",     "far",        "mode",       "model"};
  return std::all_of(words.begin(), words.end(),
                     [](const std::string& word) { return contains(kWords, word); });
}

// Whether a layer's weight lies in the same dict, which is then a model's state.
bool is_among_weights(const Tree& tree, std::string_view key) {
  const std::string_view dict = key.substr(0, key.rfind('/') + 1);
  for (auto at = tree.lower_bound(dict); at != tree.end() && at->first.starts_with(dict); ++at) {
    if (at->first.ends_with("weight") && at->first.find('/', dict.size()) == std::string::npos) return true;
  }
  return false;
}

// An additive attention mask hides some positions with -inf, and leaves the others alone or adds a bias to
// them.
bool is_mask(const Words& words, const Tensor& tensor, const Census& census) {
  if (census.positive > 0) return false;
  const bool is_named_so = words.back() == "mask" || words.back() == "masks" ||
                           (has_any(words, {"mask", "masked"}) && !sounds_learned(words));
  if (tensor.elements() == 1)  // the value that a mask is filled with
    return !sounds_learned(words) && (has_any(words, {"inf", "ninf"}) ||
                                      (is_named_so && has_any(words, {"value", "val", "fill", "masked"})));
  if (!census.finite || (!is_named_so && sounds_learned(words))) return false;
  if (census.is_causal || (is_named_so && tensor.shape.size() > 1 && has_any(words, {"attn", "attention"})))
    return true;
  if (!census.has_one_finite_value) return false;
  return *census.finite == 0 ? is_named_so || tensor.shape.size() > 1 : is_named_so && *census.finite == 1;
}

// The key of the other end of a range, if this is the name of one end.
std::optional<std::string> other_end(std::string_view key, const Words& words) {
  static const std::map<std::string, std::string> kEnds{{"min", "max"},     {"max", "min"},
                                                        {"low", "high"},    {"high", "low"},
                                                        {"lower", "upper"}, {"upper", "lower"}};
  for (const auto& [own, other] : kEnds) {
    if (const std::size_t at = key.rfind(own); contains(words, own) && at != std::string_view::npos)
      return std::string(key).replace(at, own.size(), other);
  }
  return std::nullopt;
}

// An observer that has seen nothing has the empty range, and a clamp that does nothing has the whole line.
bool is_bound(const Tree& tree, std::string_view key, const Words& words, const Tensor& tensor,
              const Census& census) {
  const auto partner_key = other_end(key, words);
  if (!partner_key || sounds_learned(words) || (census.positive > 0 && census.negative > 0)) return false;
  const bool is_upper = has_any(words, {"max", "high", "upper"});
  const bool is_open = is_upper == (census.positive > 0);
  if (is_open && has_any(words, {"clip", "clamp", "bound", "bounds", "limit", "low", "high"})) return true;
  const Tensor* partner = find_tensor(tree, *partner_key);
  if (partner == nullptr) return !is_open && is_statistic(words);
  if (partner->shape != tensor.shape || !is_decodable(partner->dtype)) return false;
  const Census other = census_of(*partner);
  return other.positive == census.negative && other.negative == census.positive;
}

// The edges of bins, of which the first and the last take all the rest.
bool has_open_ends(const Words& words, const Tensor& tensor, const Census& census) {
  return tensor.shape.size() == 1 && census.finite && census.positive <= 1 && census.negative <= 1 &&
         contains({"bins", "edges", "boundaries", "buckets", "thresholds"}, words.back());
}

// A best score starts at infinity. Lightning's callbacks keep theirs under the paths of checkpoints too.
bool is_score(const Tree& tree, std::string_view key, const Words& words) {
  if (key.find("best_k_models") != std::string_view::npos) return true;
  if (sounds_learned(words)) return false;
  const Words best{"best", "worst", "worse", "kth", "lowest", "highest"};
  if (is_statistic(words) && (has_any(words, best) || has_any(words, {"loss", "ppl", "perplexity"})))
    return true;
  if (is_among_weights(tree, key)) return false;
  const std::string_view inside = key.substr(file_of(key).size());
  return has_any(words, best) || has_any(words, {"loss", "score", "metric", "error"}) ||
         (is_statistic(words) && has_any(words_in(inside), {"best", "metrics", "scores"}));
}

bool is_infinite_by_design(const Checkpoint& checkpoint, const std::string& key, const Tensor& tensor,
                           const Census& census) {
  if (census.nans > 0) return false;
  const std::string* type = find_entry(checkpoint.python_types, key, kTypeEntry);
  if (type != nullptr && type->find(kRequiresGrad) != std::string::npos) return false;
  const Words words = name_words(key);
  // An optimizer may keep a moment under the name of its parameter.
  if (component_in(checkpoint, key, tensor) == Component::kOptimizer &&
      any_glob_matches({"*exp_avg*", "*momentum*", "*state[./]*", "*param_groups*"}, key))
    return tensor.elements() == 1 && contains(words, "best");
  return is_mask(words, tensor, census) || is_bound(checkpoint.tree, key, words, tensor, census) ||
         has_open_ends(words, tensor, census) ||
         (tensor.elements() == 1 && is_score(checkpoint.tree, key, words));
}

// JSON and a safetensors header may spell such a number as a string.
std::optional<double> non_finite_number(const Value& value) {
  if (const auto* number = value.as<double>())
    return std::isfinite(*number) ? std::nullopt : std::optional(*number);
  static const Words kSpellings{"nan", "inf", "-inf", "NaN", "Infinity", "-Infinity"};
  const auto* text = value.as<std::string>();
  return text != nullptr && contains(kSpellings, *text) ? std::optional(std::stod(*text)) : std::nullopt;
}

// A file called model.pt also holds what is no model. A JSON file is named after all that it holds.
std::string_view name_inside_its_file(std::string_view key) {
  const std::string_view file = file_of(key);
  if (file.ends_with(".json")) return key.substr(file.rfind('/') + 1);
  return file.empty() ? key : key.substr(std::min(file.size() + 1, key.size()));
}

// What the scalar is, if the next step computes with it. Logs, scores and limits may be anything.
std::optional<std::pair<Component, std::string_view>> role_of_scalar(std::string_view key, double number) {
  using enum Component;
  const Words words = name_words(key);
  const std::string_view file = file_of(key);
  const Words path = words_in(key.substr(file.rfind('/') + 1));
  if (has_any(path, {"history", "log", "logs", "metrics"}) && !has_any(words, {"log"})) return std::nullopt;
  const bool in_group = key.find("param_groups") != std::string_view::npos;
  const bool is_limit =
      !std::isnan(number) && has_any(words, {"max", "min", "best", "worse", "clip", "limit", "threshold"});
  const bool is_learning_rate = contains({"lr", "lrs"}, words.back()) ||
                                (words.size() == 2 && words[0] == "lr" &&
                                 !contains({"steps", "epochs", "patience", "drop"}, words[1])) ||
                                (contains(words, "learning") && words.back().starts_with("rate"));
  if (is_learning_rate && (in_group || !is_limit || !contains(words, "max")))
    return std::pair(kSchedule, "a learning rate");
  if (is_limit) return std::nullopt;
  const std::string_view inside = name_inside_its_file(key);
  const Component component = component_of_key(inside);
  // An infinite epsilon turns differential privacy off.
  if (!std::isnan(number) && has_any(words_in(inside), {"args", "config", "cfg", "hparams"}))
    return std::nullopt;
  if (component == kScaler || (words.back() == "scale" && has_any(words, {"loss", "cur", "grad"})))
    return std::pair(kScaler, "the loss scaler's state");
  if (contains({"scale", "scaling"}, words.back())) return std::pair(kOther, "a scale");
  const bool is_a_factor =
      contains({"coef", "coeff", "coefficient", "decay", "momentum", "beta", "eps", "epsilon", "temperature"},
               words.back());
  const bool is_a_moment = contains({"mean", "var", "std"}, words.back()) &&
                           has_any(path, {"rms", "running", "norm", "normalizer"});
  if (!in_group && (is_a_factor || is_a_moment))
    return std::pair(kOther, is_a_factor ? "a coefficient" : "a running moment");
  if (in_group ? std::isnan(number) || has_any(words, {"betas", "eps", "momentum", "decay"})
               : component == kOptimizer && any_glob_matches({"*exp_avg*", "*state[./][0-9]*"}, key))
    return std::pair(kOptimizer, "the optimizer's state");
  // Small models keep their weights in plain lists.
  if ((component == kWeights || component == kEma) && !is_statistic(words) &&
      (sounds_learned(words) || contains(words, "bias") || is_digits(last_part_of(key))) &&
      !contains(words, "mask"))
    return std::pair(component, "a weight");
  return std::nullopt;
}

// A NaN also marks a score that has no value yet, under any name.
bool may_be_state(std::string_view key) {
  static const Words kState{"w",     "b",        "m",       "v",       "theta",   "mu",
                            "sigma", "param",    "params",  "weights", "bias",    "optimizer",
                            "opt",   "velocity", "moments", "ema",     "running", "baseline"};
  const Words path = words_in(name_inside_its_file(key));
  return has_any(path, kState) &&
         !has_any(path, {"history", "log", "logs", "metrics", "loss", "best", "callbacks"}) &&
         !is_statistic(name_words(key));
}

Finding not_finite(const std::string& key, std::string message, Component component, Value facts) {
  return {.code = "not_finite",
          .message = std::move(message),
          .why = "A value that is not finite spreads to everything that is computed from it.",
          .remedy = "Resume from an earlier checkpoint, and look for the step at which the loss overflowed.",
          .facts = std::move(facts),
          .key = key,
          .component = component};
}

void check_scalars(const Checkpoint& checkpoint, Verification& result) {
  Words harmless, doubtful;
  const auto check = [&](const std::string& key, const Value& value) {
    const auto number = non_finite_number(value);
    if (!number) return;
    if (const auto role = role_of_scalar(key, *number)) {
      result.findings.push_back(not_finite(
          key, fmt::format("{} is {}, and {} must be finite.", key, *number, role->second), role->first,
          Value::Table{{"nan", std::isnan(*number) ? 1 : 0},
                       {"infinite", std::isnan(*number) ? 0 : 1},
                       {"first_index", Value::List{}}}));
    } else if (value.is_number() && std::isnan(*number) && may_be_state(key)) {
      doubtful.push_back(key);
    } else if (value.is_number()) {
      harmless.push_back(fmt::format("{} ({})", key, *number));
    }
  };
  for (const auto& [key, leaf] : checkpoint.tree) {
    const auto* value = std::get_if<Value>(&leaf);
    if (value == nullptr) continue;
    check(key, *value);
    // GradScaler halves its scale at each overflow, and never gets back from 0.
    if (last_part_of(key) == "scale" && value->is_number() && value->number() == 0 &&
        checkpoint.tree.contains(join_key(parent_of(key), "growth_factor"))) {
      result.findings.push_back(not_finite(
          key, fmt::format("{} is 0, so the next gradients would be divided by 0.", key), Component::kScaler,
          Value::Table{{"nan", 0}, {"infinite", 0}, {"first_index", Value::List{}}}));
    }
  }
  for (const Field& field : checkpoint.metadata) check(field.key, field.value);
  if (!doubtful.empty()) {
    result.findings.push_back(
        not_finite(doubtful.front(),
                   fmt::format("A NaN is in {}, and nothing shows whether training computes with it.",
                               join_some(doubtful)),
                   Component::kOther,
                   Value::Table{{"nan", doubtful.size()}, {"infinite", 0}, {"first_index", Value::List{}}}));
    result.findings.back().status = Status::kInconclusive;
  }
  if (!harmless.empty())
    result.notes.push_back(
        fmt::format("scores, limits or logged values that are not finite: {}", join_some(harmless)));
}

}  // namespace

void check_values(const Checkpoint& checkpoint, Verification& result, const Meter& meter,
                  const std::set<std::string>* only) {
  Tree zeros;
  Words undecoded, excused;
  for (const auto& [key, leaf] : checkpoint.tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr) continue;
    if (only == nullptr || only->contains(key))
      zeros.emplace_hint(zeros.end(), key, Tensor::zeros(tensor->dtype, tensor->shape));
    if (!is_decodable(tensor->dtype) || tensor->opaque ||
        checkpoint.tree.contains(join_key(key, "__dtype__")))
      undecoded.push_back(key);
  }
  // Against zero and under the widest tolerance, only what is not finite fails.
  const Tolerance widest{.atol = std::numeric_limits<double>::max()};
  for (const Difference& each : compare(checkpoint.tree, zeros, widest, meter)) {
    if (!each.tally || each.tally->non_finite == 0) continue;
    const Tensor& tensor = *find_tensor(checkpoint.tree, each.key);
    const Census census = census_of(tensor);
    if (is_infinite_by_design(checkpoint, each.key, tensor, census)) {
      excused.push_back(each.key);
      continue;
    }
    const Shape first = index_of(tensor, each.tally->first);
    result.findings.push_back(
        not_finite(each.key,
                   fmt::format("{} has {} NaN and {} infinite of {} values, the first at {}.",
                               each.key.empty() ? "The tensor" : each.key, census.nans, census.infinities(),
                               tensor.elements(), show_shape(first)),
                   component_in(checkpoint, each.key, tensor),
                   Value::Table{{"nan", census.nans},
                                {"infinite", census.infinities()},
                                {"first_index", Value::list_of(first)}}));
  }
  if (!excused.empty())
    result.notes.push_back(
        fmt::format("infinite, as masks, bounds and best scores are: {}", join_some(excused)));
  check_scalars(checkpoint, result);
  if (!undecoded.empty())
    result.notes.push_back(
        fmt::format("not searched for NaN, since they are only bytes to us: {}", join_some(undecoded)));
}

}  // namespace ckptcheck
