#include "harness/classify/state_dict.h"

#include <algorithm>
#include <set>

#include "harness/formats/hash.h"
#include "harness/formats/model_files.h"
#include "harness/formats/python_types.h"
#include "harness/formats/quantised.h"
#include "harness/formats/ranks/merge.h"
#include "harness/formats/ranks/placement.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kExtraState = "_extra_state";
// KEY/__entry__ says that KEY is an entry of a state dict, although it holds no tensor.
constexpr std::string_view kEntryMark = "/__entry__";

bool is_parsed_tensor(const Leaf& leaf) {
  const auto* tensor = std::get_if<Tensor>(&leaf);
  return tensor != nullptr && !tensor->opaque;
}

// A lazy module's parameter before its first forward pass.
bool is_uninitialized(const Leaf& leaf) {
  const auto* value = std::get_if<Value>(&leaf);
  const auto* text = value != nullptr ? value->as<std::string>() : nullptr;
  return text != nullptr && text->starts_with("torch.nn.parameter.Uninitialized");
}

// The key of the extra state that a leaf is, or lies in. A distributed checkpoint goes on after it with a
// dot.
std::optional<std::string_view> extra_state_of(std::string_view key) {
  const auto is_separator = [&](std::size_t at) {
    return at >= key.size() || key[at] == '.' || key[at] == '/';
  };
  for (auto at = key.find(kExtraState); at != std::string_view::npos; at = key.find(kExtraState, at + 1)) {
    if ((at == 0 || is_separator(at - 1)) && is_separator(at + kExtraState.size()))
      return key.substr(0, at + kExtraState.size());
  }
  return std::nullopt;
}

bool is_shard_entry(std::string_view key) { return key.substr(key.rfind('/') + 1) == kShardEntry; }

// A load copies a tensor's elements and its quantizer, and leaves the attributes that were set on it.
void drop_attributes(Checkpoint& checkpoint) {
  std::erase_if(checkpoint.tree, [&](const auto& entry) {
    const std::string& key = entry.first;
    const auto owner = owning_tensor(checkpoint.tree, key);
    return owner && find_entry(checkpoint.python_types, *owner, kTypeEntry) != nullptr &&
           find_entry(checkpoint.python_types, key, kKeyTypeEntry) == nullptr &&
           !key.starts_with(join_key(*owner, "quantizer/")) && !stored_owner(key) && !is_shard_entry(key);
  });
}

// The rest of a run's state, or the weights again in another format.
bool is_beside_the_weights(std::string_view file) {
  const std::string_view name = file.substr(file.rfind('/') + 1);
  return (is_weights_file(file) && !name.starts_with("adapter")) ||
         any_glob_matches({"optimizer*", "scheduler*", "scaler*", "sampler*", "rng_state*", "random_states*",
                           "training_args*", "custom_checkpoint_*"},
                          name);
}

// A model's folder on the hub often has its weights for Flax and TensorFlow too.
bool is_for_another_framework(std::string_view file) {
  return any_glob_matches({"flax_model*.msgpack", "*_flax_model*.msgpack", "tf_model*.h5"},
                          file.substr(file.rfind('/') + 1));
}

void keep_weights(Tree& tree, LoadSide side, Words& notes) {
  const bool has_own_model =
      tree.contains("config.json/transformers_version") && std::ranges::any_of(tree, [](const auto& entry) {
        const std::string_view file = file_of(entry.first);
        return is_parsed_tensor(entry.second) && (file.empty() || is_weights_file(file)) &&
               !entry.first.starts_with("checkpoint-") && !file.starts_with("consolidated");
      });
  std::set<std::string> unread, others;
  for (const auto& [key, leaf] : tree) {
    if (std::holds_alternative<Tensor>(leaf) && !is_parsed_tensor(leaf) && !describes_model(key) &&
        !extra_state_of(key))
      unread.insert(key);
  }
  std::erase_if(tree, [](const auto& entry) {
    const auto& [key, leaf] = entry;
    return !is_parsed_tensor(leaf) && !is_uninitialized(leaf) && !key.ends_with(kEntryMark) &&
           (!extra_state_of(key) || file_of(key).ends_with(".json"));
  });
  const Words adapters = ignored_adapters(tree);
  // from_pretrained reads neither a Trainer's checkpoints nor the maker's own format beside the model.
  const auto is_passed_over = [&](std::string_view file) {
    return has_own_model && any_glob_matches({"checkpoint-*/*", "original/*", "consolidated*"}, file);
  };
  for (const std::string& file : weights_files(tree)) {
    if (!is_passed_over(file)) lift(tree, file);
  }
  const bool has_other_weights = std::ranges::any_of(
      tree, [](const auto& entry) { return !is_for_another_framework(file_of(entry.first)); });
  std::erase_if(tree, [&](const auto& entry) {
    const std::string_view file = file_of(entry.first);
    return !file.empty() &&
           (is_beside_the_weights(file) || contains(adapters, file) || is_passed_over(file) ||
            (has_other_weights && is_for_another_framework(file))) &&
           (others.emplace(file), true);
  });
  const auto note = [&](const std::set<std::string>& names, std::string_view reason) {
    if (!names.empty())
      notes.push_back(fmt::format("Left out of the {}, since {}: {}.",
                                  side == LoadSide::kSource ? "source" : "target", reason,
                                  join_some({names.begin(), names.end()}, 5)));
  };
  note(others, "a load of its weights does not read them");
  note(unread, "they are only bytes to us");
}

// A transform that names a tensor inside extra state, and not the whole, takes it apart.
bool is_taken_apart(const std::string& key, const Tree& leaves, LoadSide side, const Rules& rules) {
  return std::any_of(rules.transforms.begin(), rules.transforms.end(), [&](const Transform& transform) {
    const auto matches = [&](const std::string& name) {
      return side == LoadSide::kSource ? transform.matches_source(name) : transform.matches_target(name);
    };
    return !matches(key) && std::any_of(leaves.begin(), leaves.end(), [&](const auto& leaf) {
      return is_parsed_tensor(leaf.second) && matches(leaf.first);
    });
  });
}

void add_stand_in(StateDict& dict, const std::string& key, const Tree& leaves) {
  Tensor tensor = Tensor::zeros(DType::kU8, {});
  tensor.opaque = true;
  tensor.storage.id = Storage::new_id();
  Tree& content = dict.contents[tensor.storage.id];
  for (const auto& [name, leaf] : leaves) {
    const auto* inner = std::get_if<Tensor>(&leaf);
    if (inner != nullptr ? !inner->has_values : is_uninitialized(leaf)) tensor.has_values = false;
    content.emplace(name.substr(key.size()), leaf);
  }
  dict.entries.insert_or_assign(key, std::move(tensor));
}

// Two stand-ins for subclasses have the same bits only if their attributes do.
Tensor stand_in_for(const Tree& leaves) {
  Tensor tensor{.dtype = DType::kU64, .opaque = true, .storage = {Storage::new_id()}};
  tensor.read = [leaves](std::uint64_t offset, std::span<std::byte> into) {
    std::string text;
    for (const auto& [name, leaf] : leaves)
      text +=
          name + show(leaf) + (std::holds_alternative<Tensor>(leaf) ? hash_of(std::get<Tensor>(leaf)) : "");
    const std::uint64_t hash = std::hash<std::string>{}(text);
    std::ranges::copy(std::as_bytes(std::span(&hash, 1)).subspan(offset, into.size()), into.begin());
  };
  return tensor;
}

// A subclass is one key. Returns the stand-ins for those that we cannot decode, which leave the tree.
Tree take_quantised(Tree& tree, StateDict& dict) {
  Tree stand_ins;
  const std::vector<Quantised> all = quantised_in(tree);
  const Words files = all.empty() ? Words{} : weights_files(tree);
  for (const Quantised& each : all) {
    if (!tree.contains(each.key) || extra_state_of(each.key)) continue;
    const std::string name = lifted(each.key, files);
    if (undecoded_tensor(tree, each.key)) {
      Tree content;
      for (auto& [key, leaf] : take_branch(tree, each.key))
        content.emplace(key.empty() ? "" : "/" + key, std::move(leaf));
      const Tensor entry = stand_in_for(content);
      dict.contents[entry.storage.id] = std::move(content);
      stand_ins.emplace(name, entry);
      continue;
    }
    for (const bool is_code : {true, false}) {
      for (const std::string& key : is_code ? each.codes : each.settings) {
        if (!key.starts_with(each.key + "/")) continue;
        StateDict::Parts& parts = dict.parts[name];
        (is_code ? parts.codes : parts.settings).emplace(key.substr(each.key.size()), tree.at(key));
        if (stored_owner(key)) tree.erase(key);
      }
    }
  }
  return stand_ins;
}

std::map<std::string, std::string> places_in(const Tree& tree) {
  std::map<std::string, std::string> places;
  std::optional<Words> files;
  for (const auto& [key, leaf] : tree) {
    const auto owner = is_shard_entry(key) ? owning_tensor(tree, key) : std::nullopt;
    if (!owner) continue;
    if (!files) files = weights_files(tree);
    places.emplace(lifted(*owner, *files), show(leaf));
  }
  return places;
}

// A training checkpoint keeps its tensors further down, beside counters and settings that no model is given.
bool is_state_dict(const Checkpoint& checkpoint) {
  const std::string* type = find_entry(checkpoint.python_types, "", kTypeEntry);
  if (checkpoint.is_folder || checkpoint.joins_with_dots || type == nullptr || *type != "dict") return false;
  if (checkpoint.python_types.contains(kModuleEntry)) return true;
  const Tree& tree = checkpoint.tree;
  const auto is_tensor = [](const auto& entry) { return is_parsed_tensor(entry.second); };
  return std::any_of(tree.begin(), tree.end(), is_tensor) &&
         std::none_of(tree.begin(), tree.end(), [&](const auto& entry) {
           return is_tensor(entry) && entry.first.find('/') != std::string::npos &&
                  !extra_state_of(entry.first) && !owning_tensor(tree, entry.first) &&
                  !stored_owner(entry.first);
         });
}

}  // namespace

Tree tree_to_classify(Checkpoint checkpoint) {
  drop_attributes(checkpoint);
  if (!is_state_dict(checkpoint)) return std::move(checkpoint.tree);
  std::map<std::string, bool> has_tensor;
  for (const auto& [key, leaf] : checkpoint.tree) {
    bool& found = has_tensor[key.substr(0, key.find('/'))];
    found = found || stored_owner(key) || is_parsed_tensor(leaf) || is_uninitialized(leaf);
  }
  for (const auto& [key, found] : has_tensor) {
    if (!found && !key.empty() && key != "__archive__" && key != "__rest__" && !extra_state_of(key))
      checkpoint.tree.emplace(key + std::string(kEntryMark), Value());
  }
  return std::move(checkpoint.tree);
}

Tensor StateDict::as_loaded(const Tensor& entry) const {
  if (!entry.opaque || entry.dtype != DType::kU64) return entry;
  Tree leaves;
  add_leaves(leaves, "entry", entry);
  return undecoded_tensor(leaves, "entry").value_or(entry);
}

void StateDict::add_leaves(Tree& tree, const std::string& key, const Tensor& entry) const {
  if (!entry.opaque) return void(tree.emplace(key, entry));
  for (auto [name, leaf] : contents.at(entry.storage.id)) {
    std::string inner = name;
    std::replace(inner.begin(), inner.end(), '.', '/');
    add_distinct(tree, key + inner, std::move(leaf));
  }
}

StateDict state_dict_of(Tree tree, LoadSide side, const Rules& rules, Words& notes) {
  StateDict dict{.places = places_in(tree)};
  Tree stand_ins = take_quantised(tree, dict);
  std::erase_if(stand_ins, [](const auto& entry) {
    return !file_of(entry.first).empty() && is_beside_the_weights(file_of(entry.first));
  });
  keep_weights(tree, side, notes);
  std::map<std::string, Tree> others;
  Words apart;
  for (const auto& [key, leaf] : tree) {
    const auto extra = extra_state_of(key);
    if (!is_parsed_tensor(leaf) || (extra && *extra != key)) {
      const std::size_t size = key.size() - (key.ends_with(kEntryMark) ? kEntryMark.size() : 0);
      others[extra ? std::string(*extra) : key.substr(0, size)].emplace(key, leaf);
      apart.push_back(key);
    }
  }
  for (const std::string& key : apart) tree.erase(key);
  dict.entries = std::move(tree);
  dict.entries.merge(stand_ins);
  for (auto& [key, leaves] : others) {
    if (is_taken_apart(key, leaves, side, rules)) {
      std::erase_if(leaves, [](const auto& leaf) { return !is_parsed_tensor(leaf.second); });
      dict.entries.merge(leaves);
    } else {
      add_stand_in(dict, key, leaves);
    }
  }
  return dict;
}

bool takes_any_tensor(std::string_view key, const Tensor& target) {
  return extra_state_of(key) == key || (target.opaque && !target.has_values);
}

Words extend_to_stand_ins(Words& globs, const StateDict& side) {
  Words used, added;
  for (const auto& [key, leaf] : side.entries) {
    const auto& entry = std::get<Tensor>(leaf);
    if (!entry.opaque || any_glob_matches(globs, key)) continue;
    Words inner;
    for (const auto& [name, content] : side.contents.at(entry.storage.id)) {
      if (is_parsed_tensor(content)) inner.push_back(key + name);
    }
    const auto is_named = [&](const std::string& name) { return any_glob_matches(globs, name); };
    if (inner.empty() || !std::all_of(inner.begin(), inner.end(), is_named)) continue;
    added.push_back(glob_for(key));
    for (const std::string& glob : globs) {
      if (std::any_of(inner.begin(), inner.end(), [&](const auto& name) { return glob_matches(glob, name); }))
        used.push_back(glob);
    }
  }
  globs.insert(globs.end(), added.begin(), added.end());
  used.insert(used.end(), added.begin(), added.end());
  return used;
}

}  // namespace ckptcheck
