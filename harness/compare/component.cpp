#include "harness/compare/component.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "harness/compare/jax_components.h"
#include "harness/formats/model_files.h"

namespace ckptcheck {
namespace {

struct Advice {
  std::string_view subject, harm, remedy;
};

// In the order of the enum.
constexpr std::array<Advice, 12> kAdvice{{
    {"the set of keys",
     "A tensor whose key is not found keeps its initial value, and training goes on from it.",
     "Save and load the model without its wrappers, under the same names on both sides, and load strictly."},
    {"the step counter",
     "Steps are repeated or skipped, and all that is derived from the step moves with them.",
     "Save the number of finished updates, and go on with the one after it."},
    {"the weights", "Training goes on from another model than the one that was saved.",
     "Save every parameter at full precision, and load it into the tensor that the optimizer updates."},
    {"the buffers", "Running statistics start again, which changes the model's outputs.",
     "Save the model's whole state, not only its trainable parameters."},
    {"the optimizer's state",
     "The updates after the resume have the wrong size and direction; the loss shows it a step late.",
     "Save the optimizer's moments and step counts, and load them after the optimizer is built."},
    {"the schedule", "The learning rate warms up again or decays at the wrong time.",
     "Save the scheduler's position after it has stepped, and restore it after the scheduler is built."},
    {"the RNG state", "Dropout masks and other draws repeat earlier ones, or differ from an unbroken run's.",
     "Save every generator's state, restore it last, and draw nothing between that and the first step."},
    {"the data position", "Some samples are trained on twice and others never.",
     "Save the epoch, the position in it and the shuffle's seed, and skip to that position on resume."},
    {"the loss scaler", "The scale must be found again, and the steps that overflow meanwhile are skipped.",
     "Save the scale together with its growth counter."},
    {"the EMA", "The model that is evaluated and exported forgets its history.",
     "Save the EMA's weights and its update counter apart from the live ones."},
    {"the gradients",
     "The batch and the observed state agree, so something that the trace does not show differs.",
     "Look for state outside the checkpoint: a generator, a buffer, a mode flag or pending gradients."},
    {"other state", "The resumed run is not the run that was stopped.",
     "Find what this value is computed from, and save that in the checkpoint."},
}};

struct Marker {
  Component component;
  Words words;
};

// The first that a key has wins, so the parts that repeat parameters' names come before the weights.
const std::vector<Marker>& markers() {
  using enum Component;
  static const std::vector<Marker> kMarkers{
      {kOptimizer, {"optimizer", "optimizers", "optimiser", "optim", "adam", "adamw"}},
      {kEma, {"ema", "averaged", "swa"}},
      {kScaler, {"scaler", "gradscaler", "mixedprecision"}},
      {kGradients, {"grad", "grads", "gradients"}},
      {kBuffers, {"running", "tracked", "buffers"}},
      {kWeights, {"weight", "weights", "bias"}},
      {kSchedule, {"scheduler", "schedulers", "sched", "schedule", "lr"}},
      {kRng, {"rng", "rngs", "random", "prng", "generator"}},
      {kData, {"data", "dataset", "dataloader", "loader", "sampler", "consumed", "cursor", "epoch"}},
      {kStep, {"step", "steps", "iter", "iteration", "updates"}},
      {kWeights, {"model", "logits"}},
  };
  return kMarkers;
}

const Advice& advice(Component component) { return kAdvice.at(static_cast<std::size_t>(component)); }

bool has_any(const Words& words, const Words& wanted) {
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return contains(wanted, word); });
}

// Folders and files such as adamw_lr1e-3/ and epoch=1-step=5.ckpt are named after a run, not after what they
// hold.
std::string_view without_run_names(std::string_view key) {
  const std::string_view file = file_of(key);
  if (file.empty()) return key;
  const std::size_t base = file.rfind('/') + 1;
  const std::string_view name = file.substr(base);
  const std::size_t digit = name.find_first_of("0123456789");
  const bool is_plain =
      digit == std::string_view::npos ||
      (name.find_first_not_of("0123456789", digit) == name.rfind('.') && !name.starts_with("epoch") &&
       !name.starts_with("step") && !name.starts_with("iter"));
  return key.substr(is_plain ? base : file.size() + 1);
}

// Settings, logs and checksums name every component, and hold none.
bool is_description(std::string_view key) {
  static const Words kBranches{"args",     "arguments", "config",    "cfg",   "opt",     "opts",
                               "options",  "settings",  "hparams",   "hyper", "history", "manifest",
                               "metadata", "callbacks", "tokenizer", "vocab"};
  const std::size_t slash = key.rfind('/');
  return slash != std::string_view::npos && has_any(words_in(key.substr(0, slash)), kBranches);
}

// What an optimizer's state_dict has, under whatever name it was saved.
bool is_optimizer_state(std::string_view key) {
  const auto parts = split_after(key, "/");
  for (std::size_t i = 0; i + 2 < parts.size(); ++i) {
    if (parts[i] == "state/" && is_digits(parts[i + 1].substr(0, parts[i + 1].size() - 1))) return true;
  }
  return key.find("param_groups") != std::string_view::npos ||
         key.find("exp_avg") != std::string_view::npos ||
         key.find("momentum_buffer") != std::string_view::npos;
}

}  // namespace

Words words_in(std::string_view key) {
  Words words(1);
  for (const char letter : key) {
    if (std::isalpha(static_cast<unsigned char>(letter)) != 0) {
      words.back() += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

Component component_of_key(std::string_view whole_key) {
  const std::string_view key = without_run_names(whole_key);
  if (key.ends_with("state/inc")) return Component::kRng;  // NumPy's PCG64
  if (const auto component = component_of_jax_key(key)) return *component;
  if (const auto plain = without_json_item_file(key); plain && file_of(whole_key).empty())
    return component_of_key(*plain);
  const Words words = words_in(key);
  // Lightning's loops count the steps of the optimizer and the scheduler, and may hold the loader's state.
  if (contains(words, "loops")) return contains(words, "loader") ? Component::kData : Component::kOther;
  if (key.ends_with("/last_epoch") || key.ends_with("/_step_count")) return Component::kSchedule;
  if (is_optimizer_state(key)) return Component::kOptimizer;
  if (is_description(key) && !has_any(words, {"ema", "averaged", "swa"})) return Component::kOther;
  for (const Marker& marker : markers()) {
    if (has_any(words, marker.words)) return marker.component;
  }
  return Component::kOther;
}

Component component_of(std::string_view key, const Leaf& leaf) {
  const Component guess = component_of_key(key);
  const auto* tensor = std::get_if<Tensor>(&leaf);
  if (tensor == nullptr)
    return guess == Component::kWeights || guess == Component::kBuffers || guess == Component::kGradients
               ? Component::kOther
               : guess;
  // The states of PyTorch's and NumPy's Mersenne Twisters.
  if (guess == Component::kOther && (tensor->show() == "U8[5056]" || tensor->show() == "U32[624]"))
    return Component::kRng;
  if (const auto component = component_of_jax_array(key, *tensor, guess)) return *component;
  const bool could_be_weight = !tensor->opaque && is_floating(tensor->dtype) && tensor->elements() > 1 &&
                               !is_description(without_run_names(key));
  // No counter, generator, scale or position is an array of floats, whatever a layer is called.
  const bool unclaimed = guess == Component::kOther || guess == Component::kStep ||
                         guess == Component::kRng || guess == Component::kScaler || guess == Component::kData;
  return unclaimed && could_be_weight ? Component::kWeights : guess;
}

std::string_view describe(Component component) { return advice(component).subject; }
std::string_view harm_of_losing(Component component) { return advice(component).harm; }
std::string_view remedy_for_losing(Component component) { return advice(component).remedy; }

}  // namespace ckptcheck
