#include "harness/inspect/survey.h"

#include <algorithm>
#include <cmath>

#include "harness/compare/component.h"
#include "harness/compare/jax_components.h"

namespace ckptcheck {
namespace {

using enum Component;

constexpr std::array<std::pair<Component, std::string_view>, 6> kNeeded{{
    {kWeights, "no weights: this cannot restore a model"},
    {kOptimizer, "no optimizer state: a resume will start its moments from zero"},
    {kSchedule,
     "no scheduler state: a resume is exact only if the learning rate is constant or follows from the step"},
    {kRng, "no RNG state: a resume will not be exact, unless training draws nothing or reseeds each step"},
    {kData, "no data position: a resume is exact only if the loader skips to it from the step"},
    {kStep, "no step counter: a resume cannot tell where it is"},
}};

constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kWrappers{{
    {"_orig_mod.", "torch.compile"},
    {"module.", "DistributedDataParallel or DataParallel"},
    {"_fsdp_wrapped_module.", "FSDP"},
    {"_checkpoint_wrapped_module.", "activation checkpointing"},
    {"_forward_module.", "Lightning's strategy wrapper"},
    {"_original_module.", "Lightning Fabric"},
    {"original_model.", "a compiled wrapper"},
}};

std::optional<std::int64_t> count_in(const Leaf& leaf) {
  const auto* tensor = std::get_if<Tensor>(&leaf);
  const auto* value = std::get_if<Value>(&leaf);
  double number = -1;
  if (tensor != nullptr && !tensor->opaque && tensor->has_values && tensor->elements() == 1)
    number = tensor->numbers()[0];
  if (value != nullptr && value->is_number()) number = value->number();
  const auto* text = value != nullptr ? value->as<std::string>() : nullptr;
  if (text != nullptr && is_digits(*text) && text->size() < 16) number = std::stod(*text);
  return number >= 0 && number < 0x1p53 && number == std::floor(number)
             ? std::optional(static_cast<std::int64_t>(number))
             : std::nullopt;
}

// A counter of the run's own is better than the optimizer's, and then the more usual name is.
void find_step(const Checkpoint& checkpoint, Survey& survey) {
  static const Words kNames{"global_step",    "global_steps", "completed_steps", "num_updates", "train_step",
                            "optimizer_step", "current_step", "iter_num",        "iteration",   "step",
                            "steps",          "iter",         "updates"};
  std::optional<std::tuple<bool, std::ptrdiff_t, std::ptrdiff_t>> best;
  const auto consider = [&](const std::string& key, const Leaf& leaf, bool in_header) {
    const std::string_view plain = key.ends_with("optimizer/vars/0") ? "iteration" : without_nnx_value(key);
    const auto name = std::find(kNames.begin(), kNames.end(), plain.substr(plain.find_last_of("./") + 1));
    if (name == kNames.end()) return;
    const Component component = in_header ? kStep : component_in(checkpoint, key, leaf);
    const std::tuple rank(component != kStep && !name->starts_with("global"), name - kNames.begin(),
                          in_header ? PTRDIFF_MAX : std::count(key.begin(), key.end(), '/'));
    if (component == kOther || component == kRng || component == kEma || component == kScaler ||
        (best && *best < rank))
      return;
    const auto count = count_in(leaf);
    if (!count) return;
    if (best == rank) {
      if (*count != survey.step && component != kOptimizer) survey.has_several_steps = true;
      if (*count <= survey.step) return;
    } else {
      survey.has_several_steps = false;
    }
    best = rank;
    survey.step = count;
    survey.step_key = in_header ? join_key("__metadata__", key) : key;
  };
  for (const auto& [key, leaf] : checkpoint.tree) consider(key, leaf, false);
  for (const Field& field : checkpoint.metadata) {
    if (field.value.as<Value::List>() == nullptr) consider(field.key, field.value, true);
  }
}

std::vector<WrapperPrefix> find_prefixes(const Tree& tree) {
  std::vector<WrapperPrefix> found;
  for (const auto& [prefix, wrapper] : kWrappers) {
    WrapperPrefix each{std::string(prefix), std::string(wrapper)};
    for (const auto& [key, leaf] : tree) {
      if (!std::holds_alternative<Tensor>(leaf) || key.find(prefix) == std::string::npos) continue;
      const auto parts = split_after(std::string_view(key).substr(key.rfind('/') + 1), ".");
      // Deeper down, "module" is likelier to be a layer's own name.
      const auto end = prefix == "module." && parts.size() > 2 ? parts.begin() + 2 : parts.end();
      if (std::find(parts.begin(), end, prefix) != end) ++each.keys;
    }
    if (each.keys > 0) found.push_back(each);
  }
  return found;
}

// A name alone is not state: `lr` is no schedule, `epoch` is no position inside one, and "adamw" is no
// moment.
bool holds_state(Component component, std::string_view key, const Leaf& leaf) {
  const auto* value = std::get_if<Value>(&leaf);
  if (value != nullptr && !value->is_number() && value->as<BigInteger>() == nullptr) return false;
  const std::string_view name = key.substr(key.find_last_of("./") + 1);
  if (value == nullptr && !std::get<Tensor>(leaf).has_values) return false;
  if (component == kSchedule)
    return key.find("sched") != std::string_view::npos || name.starts_with("_") ||
           !optax_state_of(key).empty();
  // A setting such as `data_workers` or `random_state` stands alone; state lies in a branch, or says what it
  // counts.
  const bool in_branch = component_of_key(key.substr(0, key.size() - name.size())) == component;
  const Words words = words_in(name);
  const auto says = [&](const Words& any) {
    return std::any_of(any.begin(), any.end(),
                       [&](const std::string& word) { return contains(words, word); });
  };
  if (component == kData)
    return !says({"epoch", "size", "workers", "seed"}) &&
           (value == nullptr || in_branch ||
            says({"cursor", "consumed", "position", "pos", "offset", "index", "idx"}));
  if (component == kRng) return value == nullptr || (!says({"seed"}) && (in_branch || says({"rng", "inc"})));
  if (component == kOptimizer) return value == nullptr || key.find("param_groups") != std::string_view::npos;
  return component != kOther && component != kStep;
}

}  // namespace

Component component_in(const Checkpoint& checkpoint, std::string_view key, const Leaf& leaf) {
  if (checkpoint.files.size() == 1) {
    const std::string& file = checkpoint.files[0].name;
    for (const char* stem : {"optimizer", "scheduler", "rng_state", "random_states", "scaler", "sampler",
                             "training_args", "config"}) {
      if (file.starts_with(stem) &&
          file.find_first_not_of("_0123456789", std::string_view(stem).size()) == file.find('.'))
        return component_of(join_key(file, key), leaf);
    }
  }
  return component_of(key, leaf);
}

Survey survey_of(const Checkpoint& checkpoint) {
  Survey survey{.prefixes = find_prefixes(checkpoint.tree)};
  std::map<std::uint64_t, Words> storages;
  std::set<std::pair<Storage, Shape>> views;
  for (const auto& [key, leaf] : checkpoint.tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor != nullptr && tensor->opaque) continue;
    const Component component = component_in(checkpoint, key, leaf);
    if (holds_state(component,
                    checkpoint.files.size() == 1 && component != component_of(key, leaf)
                        ? join_key(checkpoint.files[0].name, key)
                        : key,
                    leaf))
      survey.present.insert(component);
    if (tensor == nullptr) continue;
    ++survey.tensors;
    if (tensor->storage.id != 0) storages[tensor->storage.id].push_back(key);
    if (tensor->storage.id != 0 && !views.emplace(tensor->storage, tensor->shape).second) continue;
    survey.elements += tensor->elements();
    survey.bytes += tensor->byte_size();
  }
  for (auto& [id, keys] : storages) {
    if (keys.size() > 1) survey.shared.push_back(std::move(keys));
  }
  std::sort(survey.shared.begin(), survey.shared.end());
  find_step(checkpoint, survey);
  if (survey.step) survey.present.insert(kStep);
  for (const auto& [component, cost] : kNeeded) {
    if (!survey.present.contains(component)) survey.absent.push_back(component);
  }
  return survey;
}

std::string_view cost_of_absence(Component component) {
  return std::find_if(kNeeded.begin(), kNeeded.end(),
                      [&](const auto& each) { return each.first == component; })
      ->second;
}

}  // namespace ckptcheck
