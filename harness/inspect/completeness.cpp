#include "harness/inspect/completeness.h"

#include <algorithm>

#include "harness/formats/model_files.h"
#include "harness/inspect/inventory.h"
#include "harness/inspect/resume_files.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

Finding no_weights(std::string message, const std::string& key) {
  return {.code = "no_weights",
          .message = std::move(message),
          .why = "No model can be restored from it. Its save or its copy may not have finished.",
          .remedy = kKeepTheLastOne,
          .key = key.empty() ? std::nullopt : std::optional(key),
          .component = Component::kWeights};
}

// A name of the trainer's own that stands for a whole model, as value_head.pt and ema.pt do not.
bool is_named_as_whole_model(std::string_view file) {
  static const Words kNames{"model*",     "checkpoint*", "ckpt*",   "weights*", "state*",
                            "best*",      "last*",       "latest*", "final*",   "consolidated*",
                            "lit_model*", "*.ckpt",      "*.gguf"};
  static const Words kSuffixes{"*.pt",   "*.pth", "*.ckpt", "*.bin", "*.safetensors",
                               "*.gguf", "*.npz", "*.pkl",  "*.tar"};
  return any_glob_matches(kNames, file) && any_glob_matches(kSuffixes, file) &&
         !any_glob_matches({"*.tmp*", "*.temp*", "model_[0-9].safetensors"}, file);
}

bool is_named_by_a_step(std::string_view file) {
  return any_glob_matches({"epoch*[0-9].pt*", "step*[0-9].pt*", "iter*[0-9].pt*"}, file);
}

// The key under `file` of a model that was saved as an empty dict, if there is one. With a layer under
// another key, as where YOLO saves only its EMA, a model may be None.
std::string empty_model_in(const Tree& tree, std::string_view file, const FileContents& contents) {
  for (const char* name : {"", "model", "net", "network", "module", "weights", "state_dict",
                           "model_state_dict", "model_state", "model_G", "netG"}) {
    std::string key = join_key(file, name);
    const Value* value = find_value(tree, key);
    if (value == nullptr) continue;
    const bool lacks_layers =
        contents.has_training_state && !contents.has_a_layer && name == std::string_view("model");
    if (*value == Value(Value::Table{}) || (value->is_null() && lacks_layers)) return key;
  }
  return "";
}

Finding not_gathered(const std::string& key) {
  Finding finding = no_weights(fmt::format("{} has the shape [0].", key), key);
  finding.why = "A partitioned parameter looks so when it is saved without being gathered.";
  finding.remedy = "Gather the parameters for the save, or consolidate the ranks' own files.";
  return finding;
}

// A rank's own file has such placeholders by design.
bool is_a_partition(std::string_view file) { return any_glob_matches({"*rank*", "*shard*"}, file); }

// One folder of the checkpoint, held against what the library that wrote it loads.
class ModelFolder {
 public:
  ModelFolder(const Checkpoint& checkpoint, const Inventory& inventory, const std::string& name)
      : checkpoint_(checkpoint), inventory_(inventory), name_(name), folder_(inventory.at(name)) {}

  void check(Findings& findings) const {
    check_pipeline(findings);
    if (const auto finding = missing_weights()) return findings.push_back(*finding);
    check_hollow_weights(findings);
    check_empty_files(findings);
    check_key_names(findings);
    find_missing_resume_files(checkpoint_, name_, folder_, findings);
  }

  bool has_loaded_weights() const {
    return any_weights([](const std::string& file) { return file.empty() || is_weights_file(file); });
  }

 private:
  std::string subject() const { return name_.empty() ? "The folder" : name_; }
  const Value* value(std::string_view key) const {
    return find_value(checkpoint_.tree, join_key(name_, key));
  }

  // The first file that matches, or nothing.
  std::string file_like(const Words& globs) const {
    for (const auto& [file, contents] : folder_.files) {
      if (any_glob_matches(globs, file)) return file;
    }
    return "";
  }

  template <typename Accepts>
  bool any_weights(const Accepts& accepts) const {
    return std::any_of(folder_.files.begin(), folder_.files.end(),
                       [&](const auto& entry) { return entry.second.has_weights && accepts(entry.first); });
  }

  bool has_weights_in_subfolder(const Words& globs) const {
    return std::any_of(folder_.subfolders.begin(), folder_.subfolders.end(), [&](const std::string& inner) {
      return any_glob_matches(globs, last_part_of(inner)) && contents_under(inventory_, inner).has_weights;
    });
  }

  // FSDP, DeepSpeed and Megatron keep the weights in their own way, and PEFT puts named adapters in
  // subfolders.
  bool has_weights_for_a_loader() const {
    return has_loaded_weights() || any_weights([](const std::string& file) {
             return any_glob_matches({"pytorch_model_fsdp*.bin", "*_rank_[0-9]*.pt"}, file);
           }) ||
           has_weights_in_subfolder({"pytorch_model*", "global_step*", "iter_[0-9]*"}) ||
           std::any_of(folder_.subfolders.begin(), folder_.subfolders.end(), [&](const std::string& inner) {
             return !glob_matches("checkpoint-*", last_part_of(inner)) &&
                    ModelFolder(checkpoint_, inventory_, inner).any_weights(is_adapter_file);
           });
  }

  bool has_model_config() const {
    return value("config.json/model_type") != nullptr || value("config.json/architectures/0") != nullptr ||
           value("config.json/_diffusers_version") != nullptr || value("config.json/_class_name") != nullptr;
  }

  // A script's own config.json may have a model_type too, and its checkpoints lie further down.
  bool has_settings_of_its_own() const {
    return std::ranges::none_of(
               Words{"transformers_version", "architectures/0", "_diffusers_version", "_class_name"},
               [&](const std::string& key) { return value("config.json/" + key) != nullptr; }) &&
           has_weights_in_subfolder(
               {"*checkpoint*", "*ckpt*", "*model*", "*weights*", "*save*", "*snapshot*"});
  }

  // A trainer that saves weights in its own way may put the model's description in a folder beside them.
  bool only_describes_a_model() const {
    if (name_.empty()) return false;
    const std::string_view own = last_part_of(name_);
    return any_glob_matches({"*tokenizer*", "*processor*", "*config*"}, own) ||
           (contains({"huggingface", "hf"}, own) && contents_under(inventory_, parent_of(name_)).has_weights);
  }

  std::optional<Finding> missing_weights() const {
    // Shards without their index have a finding of their own.
    if (!file_like({"*model*[0-9]-of-*[0-9].safetensors", "*model*[0-9]-of-*[0-9].bin"}).empty() &&
        file_like({"*.index*.json", "adapter_config.json"}).empty())
      return std::nullopt;
    if (folder_.files.contains("adapter_config.json")) {
      if (any_weights(is_adapter_file) ||
          (folder_.files.contains("") && !file_like({"adapter_model.*"}).empty()))
        return std::nullopt;
      return lacks("adapter_config.json", "adapter_model.safetensors or adapter_model.bin", false);
    }
    if (has_weights_for_a_loader()) return std::nullopt;
    const std::string expected = value("config.json/_class_name") != nullptr
                                     ? "diffusion_pytorch_model.safetensors"
                                     : "model.safetensors, pytorch_model.bin or their shards";
    if (const std::string sign = file_like({"trainer_state.json", "training_args.bin"}); !sign.empty()) {
      // Trainer's output folder has the state of the whole run, and the weights are in its checkpoints.
      if (!has_model_config() && file_like({"optimizer.*", "rng_state*"}).empty() &&
          has_weights_in_subfolder({"*"}))
        return std::nullopt;
      if (folder_.files.contains("training_args.bin") || !has_whole_model())
        return lacks(sign, expected, true);
    }
    if (has_model_config() && !has_whole_model() && !only_describes_a_model() && !has_settings_of_its_own())
      return lacks("config.json", expected, true);
    // Accelerate's hooks may save a model under any name, but not under those of its other files.
    if (const std::string sign = file_like({"random_states_[0-9]*.pkl"}); !sign.empty()) {
      const auto is_a_hooks = [](const std::string& file) {
        return !any_glob_matches({"custom_checkpoint_*", "model_[0-9].*", "pytorch_model_[0-9].*", "*.tmp"},
                                 file);
      };
      if (!any_weights(is_a_hooks) && !has_weights_in_subfolder({"*"})) return lacks(sign, expected, false);
    }
    return missing_from_numbered_checkpoint();
  }

  // In a folder of several checkpoints, the weights of one do not make up for another's.
  std::optional<Finding> missing_from_numbered_checkpoint() const {
    const std::string_view own = last_part_of(name_);
    const bool is_checkpoint = any_glob_matches({"checkpoint*[0-9]", "ckpt*[0-9]", "global_step*[0-9]"}, own);
    if (!is_checkpoint && !any_glob_matches({"step*[0-9]", "epoch*[0-9]", "iter*[0-9]"}, own) &&
        !is_beside_a_whole_checkpoint())
      return std::nullopt;
    const FileContents all = contents_under(inventory_, name_);
    const bool is_empty = folder_.files.empty() && folder_.subfolders.empty();
    if (const auto model = all.has_weights && all.has_training_state ? model_of_a_sibling() : std::nullopt)
      return no_weights(fmt::format("{} has training state, but no model like {}.", name_, *model), name_);
    if (all.has_weights || all.is_unread || !(all.has_training_state || (is_checkpoint && is_empty)))
      return std::nullopt;
    return no_weights(
        fmt::format("{} {}.", name_, is_empty ? "is empty" : "holds training state, but no weights"), name_);
  }

  // The model in another folder of this series, if all files here are there too and none stands for a model.
  std::optional<std::string> model_of_a_sibling() const {
    const auto series_of = [](const std::string& name) {
      return name.substr(0, name.find_last_not_of("0123456789") + 1);
    };
    const auto is_whole = [](const auto& entry) { return entry.second.is_whole(); };
    if (folder_.files.empty() || !folder_.subfolders.empty() || has_whole_model() || has_loaded_weights() ||
        std::ranges::any_of(folder_.files, is_whole))
      return std::nullopt;
    for (const std::string& other : inventory_.at(parent_of(name_)).subfolders) {
      const auto& files = inventory_.at(other).files;
      const auto is_there = [&](const auto& entry) {
        return !entry.second.is_unread && files.contains(entry.first);
      };
      if (series_of(other) != series_of(name_) || !std::ranges::all_of(folder_.files, is_there)) continue;
      for (const auto& [file, contents] : files) {
        if (contents.has_weights && is_named_as_whole_model(file)) return join_key(other, file);
      }
    }
    return std::nullopt;
  }

  bool is_beside_a_whole_checkpoint() const {
    const std::string_view own = last_part_of(name_);
    if (!any_glob_matches({"*[0-9]", "last*", "latest*", "best*", "final*"}, own) ||
        is_named_as_training_state(own) || is_a_partition(own))
      return false;
    const auto& siblings = inventory_.at(parent_of(name_)).subfolders;
    return std::any_of(siblings.begin(), siblings.end(), [&](const std::string& other) {
      return contents_under(inventory_, other).is_whole();
    });
  }

  bool has_whole_model() const { return any_weights(is_named_as_whole_model); }

  std::optional<Finding> lacks(const std::string& sign, const std::string& expected,
                               bool others_may_do) const {
    Words others;
    for (const auto& [file, contents] : folder_.files) {
      if (contents.is_unread && others_may_do) return std::nullopt;  // it has a finding of its own
      if (is_weights_file(file) && !contents.has_weights && !file.ends_with(".json") && !contents.is_unread)
        return no_weights(fmt::format("{} holds no weights.", join_key(name_, file)), join_key(name_, file));
      if (contents.has_weights && others_may_do) others.push_back(file);
    }
    Finding finding = no_weights(fmt::format("{} has {}, but no {}.", subject(), sign, expected), name_);
    if (!others.empty()) {
      finding.status = Status::kInconclusive;
      finding.why =
          fmt::format("Its library will not load it, and we cannot tell whether the whole model is in {}.",
                      join_some(others));
      finding.remedy = "Load it with the program that wrote it, or verify that file by itself.";
    }
    return finding;
  }

  // A diffusers pipeline lists its parts as "unet": ["diffusers", "UNet2DConditionModel"].
  void check_pipeline(Findings& findings) const {
    const std::string index = join_key(name_, "model_index.json/");
    for (auto at = checkpoint_.tree.lower_bound(index);
         at != checkpoint_.tree.end() && at->first.starts_with(index); ++at) {
      const std::string part = parent_of(at->first.substr(index.size()));
      const auto* leaf = std::get_if<Value>(&at->second);
      const auto* type = leaf != nullptr ? leaf->as<std::string>() : nullptr;
      if (type == nullptr || !at->first.ends_with("/1") || part.starts_with('_') ||
          part.find('/') != std::string::npos)
        continue;
      const std::string inner = join_key(name_, part);
      const bool is_there = inventory_.contains(inner);
      const bool is_a_model = any_glob_matches({"*Model*", "Autoencoder*", "UNet*"}, *type) &&
                              !any_glob_matches({"*Scheduler*", "*Tokenizer*", "*Processor*"}, *type);
      if (is_there && (!is_a_model || ModelFolder(checkpoint_, inventory_, inner).has_model_config()))
        continue;
      if (const FileContents all = is_there ? contents_under(inventory_, inner) : FileContents{};
          all.has_weights || all.is_unread)
        continue;
      Finding finding =
          no_weights(fmt::format("model_index.json lists {} ({}), but {}.", inner, *type,
                                 is_there ? "its folder holds no weights" : "its folder is missing"),
                     inner);
      if (!is_a_model) finding.code = "unfinished_save";
      findings.push_back(std::move(finding));
    }
  }

  void check_hollow_weights(Findings& findings) const {
    for (const auto& [file, contents] : folder_.files) {
      if (!contents.hollow_weight.empty() && !is_a_partition(join_key(name_, file)))
        findings.push_back(not_gathered(join_key(join_key(name_, file), contents.hollow_weight)));
    }
  }

  // The weights in best.pt do not make up for a last.pt that has none. Ranks after the first may save none.
  void check_empty_files(Findings& findings) const {
    for (const auto& [file, contents] : folder_.files) {
      if ((contents.has_weights && contents.has_a_layer) || contents.is_unread ||
          file.find("rank") != std::string::npos || file.ends_with(".json") || file.ends_with(".pkl") ||
          !(is_weights_file(file) || is_named_as_whole_model(file) || is_named_by_a_step(file)))
        continue;
      const std::string path = join_key(name_, file);
      const bool is_empty = !folder_.files.contains("") && is_weights_file(file);
      const bool lacks_its_half = contents.has_training_state && !file.starts_with("state") &&
                                  std::any_of(folder_.files.begin(), folder_.files.end(),
                                              [](const auto& other) { return other.second.is_whole(); });
      if ((!contents.has_weights && (is_empty || lacks_its_half)) ||
          !empty_model_in(checkpoint_.tree, path, contents).empty())
        findings.push_back(no_weights(fmt::format("{} holds no weights.", path), path));
    }
  }

  // from_pretrained only warns if it knows none of the keys, and gives a model with random weights.
  void check_key_names(Findings& findings) const {
    for (const auto& [file, contents] : folder_.files) {
      const bool is_loaded = is_adapter_file(file)
                                 ? folder_.files.contains("adapter_config.json")
                                 : has_model_config() && (file.empty() || is_weights_file(file)) &&
                                       !folder_.files.contains("adapter_config.json");
      if (!is_loaded || !contents.has_weights || (contents.has_plain_names && contents.wrapped_key.empty()) ||
          folder_.files.contains(".metadata"))
        continue;
      const std::string path = join_key(name_, file);
      const std::string where = path.empty() ? "the shards" : path;
      Finding finding = no_weights(contents.has_plain_names
                                       ? fmt::format("Keys in {} have a wrapper's names in them, as {} has.",
                                                     where, contents.wrapped_key)
                                       : fmt::format("No key in {} is a parameter's own name.", where),
                                   path);
      finding.why =
          "from_pretrained finds no weights inside another dict, in a flat parameter or behind a "
          "wrapper's prefix, and starts from random ones.";
      finding.remedy = "Save the unwrapped model with save_pretrained.";
      findings.push_back(std::move(finding));
    }
  }

  const Checkpoint& checkpoint_;
  const Inventory& inventory_;
  const std::string& name_;
  const FolderContents& folder_;
};

void check_unlisted_shards(const Checkpoint& checkpoint, const Inventory& inventory, Findings& findings) {
  std::map<std::string, Words> unlisted;
  for (const CheckpointFile& file : checkpoint.files) {
    if (file.unlisted) unlisted[parent_of(file.name)].push_back(file.name);
  }
  for (const auto& [folder, files] : unlisted) {
    const std::string_view first = last_part_of(files.front());
    // PyTorch's export keeps each rank's pieces in a subfolder of the model that it joined from them.
    if (first.starts_with("shard-") && !folder.empty() &&
        ModelFolder(checkpoint, inventory, parent_of(folder)).has_loaded_weights())
      continue;
    const bool cannot_load = any_glob_matches({"model[-.]*", "*pytorch_model[-.]*"}, first) &&
                             !ModelFolder(checkpoint, inventory, folder).has_loaded_weights();
    findings.push_back({.status = cannot_load ? Status::kFail : Status::kInconclusive,
                        .code = "no_index",
                        .message = fmt::format("No index lists {}.", join_some(files)),
                        .why = "A loader finds shards only through their index, which is written last.",
                        .remedy = cannot_load
                                      ? kKeepTheLastOne
                                      : "Save it again, or remove these shards if they are left over.",
                        .facts = Value::Table{{"files", Value::list_of(files)}},
                        .key = files.front(),
                        .component = Component::kWeights});
  }
}

void check_whole(const Checkpoint& checkpoint, const Inventory& inventory, Findings& findings) {
  const FileContents all = contents_under(inventory, "");
  // A file that is unread as a whole has a finding of its own.
  const bool is_reported =
      checkpoint.is_folder && std::any_of(checkpoint.files.begin(), checkpoint.files.end(),
                                          [](const CheckpointFile& file) { return file.suspect; });
  if (all.is_unread && !is_reported) {
    findings.push_back({.status = Status::kInconclusive,
                        .code = "unread_format",
                        .message = "The model was saved as bytes, which we do not look into.",
                        .why = "They may be damaged, or hold values that are not finite.",
                        .remedy = "Load it with the program that wrote it."});
  }
  if (all.is_unread) return;
  if (!all.has_tensors) {
    findings.push_back(no_weights("The checkpoint holds no tensor with any element.", ""));
    findings.back().code = "no_tensors";
    return;
  }
  if (checkpoint.is_branch) return;
  if (const std::string key = empty_model_in(checkpoint.tree, "", all); !key.empty())
    return findings.push_back(no_weights(fmt::format("{} is empty.", key), key));
  if (!checkpoint.is_folder && !checkpoint.files.empty() &&
      !is_a_partition(last_part_of(checkpoint.files[0].name))) {
    for (const auto& [file, contents] : inventory.at("").files) {
      if (!contents.hollow_weight.empty()) return findings.push_back(not_gathered(contents.hollow_weight));
    }
  }
  // Whoever names an optimizer's own file asks about that part alone.
  const bool is_a_part =
      !checkpoint.is_folder &&
      (find_value(checkpoint.tree, "param_groups/0/lr") != nullptr ||
       (!checkpoint.files.empty() && is_named_as_training_state(checkpoint.files[0].name)));
  if (all.has_training_state && !all.has_weights && !is_a_part)
    findings.push_back(no_weights("The checkpoint holds training state, but no weights.", ""));
}

}  // namespace

Findings find_missing_parts(const Checkpoint& checkpoint) {
  const Inventory inventory = inventory_of(checkpoint);
  Findings findings;
  if (checkpoint.is_folder) {
    check_unlisted_shards(checkpoint, inventory, findings);
    for (const auto& [name, folder] : inventory) ModelFolder(checkpoint, inventory, name).check(findings);
  }
  if (status_of(findings) != Status::kFail) check_whole(checkpoint, inventory, findings);
  return findings;
}

}  // namespace ckptcheck
