#include "harness/compare/jax_components.h"

#include "harness/compare/component.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using enum Component;

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }
std::string_view last_of(std::string_view key) { return key.substr(key.rfind('/') + 1); }
std::string_view holder_of(std::string_view key) {
  return key.substr(0, std::max<std::size_t>(key.rfind('/') + 1, 1) - 1);
}

// Keras numbers the variables of each object, whose path is made of attributes and names of classes.
std::optional<Component> component_of_keras_key(std::string_view key) {
  if (has(key, "config.json/compile_config/") || has(key, "__attrs__/training_config/")) return kOther;
  if (key.ends_with("/moving_mean") || key.ends_with("/moving_variance"))
    return has(key, "optimizer") ? std::nullopt : std::optional(kBuffers);
  const std::string_view number = last_of(key);
  if (!is_digits(number) || last_of(holder_of(key)) != "vars") return std::nullopt;
  const std::string_view path = holder_of(holder_of(key));
  const std::string_view owner = last_of(path);
  if (has(owner, "optimizer")) return kOptimizer;
  if (has(owner, "seed_generator")) return kRng;
  if (any_glob_matches({"metrics/*", "*/metrics/*", "*_metrics/*", "*_tracker"}, path)) return kOther;
  // The scale and the offset come first.
  if (owner.starts_with("batch_normalization") && number != "0" && number != "1") return kBuffers;
  return kWeights;
}

// `key` is what follows the state's own name. Optax's aliases put the schedule after the moments.
Component component_in_optax(std::string_view key) {
  const std::string_view holder = last_of(holder_of(key));
  if (has(key, "/hyperparams") || (last_of(key) == "count" && is_digits(holder) && holder != "0"))
    return kSchedule;
  if (has(key, "/acc_grads/")) return kGradients;
  return has(key, "/ema/") ? kEma : kOptimizer;
}

}  // namespace

std::string_view optax_state_of(std::string_view key) {
  constexpr std::string_view kName = "opt_state";
  const std::size_t at = key.find("opt_state/");
  if (at != std::string_view::npos) return key.substr(0, at + kName.size());
  // Under a name of the script's own, Adam's state is still known by its members.
  for (const std::string_view member : {"/0/mu/", "/0/nu/", "/0/count"}) {
    const std::size_t end = key.find(member);
    if (end != std::string_view::npos && has(key.substr(0, end), "opt")) return key.substr(0, end);
  }
  return {};
}

std::string_view without_nnx_value(std::string_view key) {
  return key.ends_with("/value") ? holder_of(key) : key;
}

std::optional<std::string> without_json_item_file(std::string_view key) {
  constexpr std::string_view kFile = "/metadata/";
  const std::size_t at = key.find(kFile);
  if (at == std::string_view::npos) return std::nullopt;
  return join_key(key.substr(0, at), key.substr(at + kFile.size()));
}

std::optional<Component> component_of_jax_key(std::string_view key) {
  if (const auto component = component_of_keras_key(key)) return component;
  const std::string_view plain = without_nnx_value(key);
  if (const std::string_view state = optax_state_of(key); !state.empty())
    return component_in_optax(plain.substr(state.size()));
  const bool is_a_statistic = plain != key && (last_of(plain) == "mean" || last_of(plain) == "var");
  if ((has(key, "batch_stats/") || is_a_statistic) && !contains(words_in(key), "ema")) return kBuffers;
  return std::nullopt;
}

std::optional<Component> component_of_jax_array(std::string_view key, const Tensor& array, Component guess) {
  // Keras keeps a learning rate that no schedule computes after the count of updates.
  if (key.ends_with("optimizer/vars/1") && array.shape.empty() && is_floating(array.dtype)) return kSchedule;
  if (array.dtype != DType::kU32 || array.shape.empty() || guess == kOptimizer) return std::nullopt;
  const Words words = words_in(last_of(without_nnx_value(key)));
  const bool is_a_key = contains(words, "key") || contains(words, "keys") || contains(words, "seed");
  return is_a_key && (array.shape.back() == 2 || array.shape.back() == 4) ? std::optional(kRng)
                                                                          : std::nullopt;
}

}  // namespace ckptcheck
