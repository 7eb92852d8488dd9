#include "harness/inspect/inventory.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/formats/model_files.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// `key` is the part inside the file, since a file such as model_optim_rng.pt is named after all that it
// holds.
bool is_training_state(std::string_view key, const Leaf& leaf) {
  using enum Component;
  const Component component = component_of(key, leaf);
  if (component == kOptimizer)
    return any_glob_matches({"*optim*", "*exp_avg*", "*momentum*", "*state[./]*"}, key);
  if (component == kSchedule) return key.find("sched") != std::string_view::npos;
  return component == kRng || component == kScaler || component == kData || component == kStep;
}

// Such as train_losses or indices.pt. A layer's weight has a name of its own after any such word.
bool is_bookkeeping(std::string_view name) {
  static const RE2 kName(
      R"((?i)(^|/)(hyper_parameters|hparams|args|config|history|metrics|callbacks|loops)/|)"
      R"((^|[/_])(loss|losses|history|metrics|scores|accs|accuracies|indices|idx|perm|permutation|order))"
      R"((\.np[yz]|\.pth?|/\d+)?$)");
  return RE2::PartialMatch(name, kName) && !name.ends_with(".weight");
}

// PEFT saves its keys behind base_model.model., and without the name of the adapter.
bool has_a_wrappers_name(std::string_view file, std::string_view key) {
  static const RE2 kWrapper(
      R"(^module\.|(^|\.)(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.)");
  static const RE2 kInAnAdapter(R"(^base_model\.model\.module\.|\.lora_[AB]\.[^.]+\.weight$)");
  return RE2::PartialMatch(key, kWrapper) || (is_adapter_file(file) && RE2::PartialMatch(key, kInAnAdapter));
}

void add_tensor(FileContents& contents, std::string_view file, std::string_view key, const Leaf& leaf) {
  const auto& tensor = std::get<Tensor>(leaf);
  if (tensor.opaque) {
    // A model that was serialised to bytes before it was pickled.
    contents.is_unread |= contains({"model", "weights", "params", "state_dict", "model_state_dict"}, key);
    return;
  }
  if (tensor.elements() == 0) {
    if (tensor.shape.size() == 1 && key.ends_with(".weight")) contents.hollow_weight = key;
    return;
  }
  contents.has_tensors = true;
  if (!contents.has_plain_names)
    contents.has_plain_names = !any_glob_matches({"*/*", "*_flat_param"}, key) &&
                               (is_adapter_file(file) || !key.starts_with("base_model.model."));
  contents.has_a_layer |= key.ends_with("weight") || key.ends_with("kernel");
  if (contents.wrapped_key.empty() && has_a_wrappers_name(file, key)) contents.wrapped_key = key;
  if (contents.is_whole()) return;
  // The layers of a model that is called OPT.
  const bool is_a_layers = file.starts_with("opt.") && key.ends_with(".weight");
  // ZeRO's third stage keeps the weights only among the optimizer's state.
  if (key.find("fp32_flat_groups") != std::string_view::npos) {
    contents.has_weights = true;
  } else if ((is_named_as_training_state(file) && !is_a_layers) || is_training_state(key, leaf)) {
    contents.has_training_state = true;
  } else if (!contents.has_weights && !is_bookkeeping(file) && !is_bookkeeping(key)) {
    // A single number, such as the last loss, is no model.
    contents.has_weights = !tensor.shape.empty() || component_of(key, leaf) == Component::kWeights;
  }
}

FolderContents& add_folder(Inventory& inventory, const std::string& name) {
  for (std::string inner = name; !inner.empty(); inner = parent_of(inner))
    inventory[parent_of(inner)].subfolders.insert(inner);
  return inventory[name];
}

}  // namespace

void FileContents::add(const FileContents& other) {
  has_tensors |= other.has_tensors;
  has_weights |= other.has_weights;
  has_training_state |= other.has_training_state;
  has_a_layer |= other.has_a_layer;
  is_unread |= other.is_unread;
}

std::string parent_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return std::string(slash == std::string_view::npos ? "" : path.substr(0, slash));
}

std::string_view last_part_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

const Value* find_value(const Tree& tree, std::string_view key) {
  const auto found = tree.find(key);
  return found != tree.end() ? std::get_if<Value>(&found->second) : nullptr;
}

bool is_named_as_training_state(std::string_view file) {
  static const Words kNames{
      "optim.*",           "optim_*", "optimizer*",     "optimiser*", "opt.*",     "scheduler*",
      "scaler*",           "rng*",    "random_states*", "sampler*",   "dl_state*", "training_args*",
      "*_optim_states.pt", "adam.*",  "adamw.*"};
  return any_glob_matches(kNames, file) && !any_glob_matches({"*model*", "*weights*"}, file);
}

Inventory inventory_of(const Checkpoint& checkpoint) {
  Inventory inventory{{"", {}}};
  if (checkpoint.is_folder) {
    for (const std::string& name : checkpoint.empty_folders) add_folder(inventory, name);
    for (const CheckpointFile& file : checkpoint.files)
      add_folder(inventory, parent_of(file.name)).files[std::string(last_part_of(file.name))].is_unread =
          file.suspect;
  }
  for (const auto& [whole_key, leaf] : checkpoint.tree) {
    if (!std::holds_alternative<Tensor>(leaf)) continue;
    const std::string_view key = whole_key;
    FolderContents* folder = &inventory[""];
    std::size_t start = 0;
    for (std::size_t end = key.find('/'); end != std::string_view::npos; end = key.find('/', start)) {
      const auto inner = inventory.find(key.substr(0, end));
      if (inner == inventory.end()) break;
      folder = &inner->second;
      start = end + 1;
    }
    std::string_view rest = key.substr(start);
    std::string_view file = rest.substr(0, rest.find('/'));
    if (!folder->files.contains(file)) file = "";
    if (!file.empty()) rest.remove_prefix(std::min(rest.size(), file.size() + 1));
    add_tensor(folder->files[std::string(file)], file, rest, leaf);
  }
  return inventory;
}

FileContents contents_under(const Inventory& inventory, const std::string& folder) {
  FileContents all;
  for (Words left{folder}; !left.empty();) {
    const FolderContents& next = inventory.at(left.back());
    left.pop_back();
    for (const auto& [name, contents] : next.files) all.add(contents);
    left.insert(left.end(), next.subfolders.begin(), next.subfolders.end());
  }
  return all;
}

}  // namespace ckptcheck
