#include "harness/adapter/plan.h"

#include <algorithm>
#include <set>

#include "harness/adapter/names.h"
#include "harness/adapter/rounding.h"
#include "harness/adapter/ties.h"
#include "harness/adapter/unused.h"
#include "harness/compare/compare.h"
#include "harness/tree/glob.h"

namespace ckptcheck::peft {
namespace {

const Tensor* first_in(const Tree& tree, const Words& keys) {
  const auto found = std::ranges::find_if(keys, [&](const std::string& key) { return tree.contains(key); });
  return found != keys.end() ? find_tensor(tree, *found) : nullptr;
}

DType commonest_type(const Tree& weights) {
  std::map<DType, std::uint64_t> elements{{DType::kF32, 0}};
  for (const auto& [key, leaf] : weights) {
    if (const auto& tensor = std::get<Tensor>(leaf); is_plain_float(tensor.dtype))
      elements[tensor.dtype] += tensor.elements();
  }
  return std::ranges::max_element(elements, {}, [](const auto& each) { return each.second; })->first;
}

// All keys here are those of the loaded model, which the adapter has too.
class Planner {
 public:
  Planner(const Model& base, const Model& merged, const Adapter& adapter)
      : base_model_(base),
        merged_model_(merged),
        adapter_(adapter),
        base_type_(commonest_type(base.weights)) {
    rename();
    Words others = keys_of(merged_);
    for (const Tree* tree : {&adapter.copies, &adapter.replacements}) {
      for (const auto& [key, leaf] : *tree) others.push_back(key);
    }
    for (const Layer& layer : adapter.layers) others.push_back(layer.name + ".weight");
    keys_.insert(others.begin(), others.end());
    for (const auto& [key, leaf] : base_) keys_.insert(key);
    // A language model needs its head even if no file names it.
    if (!base.architecture.empty() &&
        any_glob_matches({"*ForCausalLM", "*LMHeadModel"}, merged.architecture) &&
        std::ranges::none_of(keys_, is_output_head))
      others.emplace_back("lm_head.weight");
    for (const Words& group : ties_of(base_, others, base.tie_word_embeddings.value_or(true))) {
      for (const std::string& key : group) ties_[key] = group;
      keys_.insert(group.begin(), group.end());
    }
  }

  Plan run() {
    for (const Layer& layer : adapter_.layers) add_updates(layer);
    check_adapter();
    for (const std::string& key : keys_) add(key);
    note("Left out, since transformers no longer loads them", obsolete_);
    note("Left out, since they are a head of the base that the merged model's class does not have", heads_);
    return std::move(plan_);
  }

 private:
  void note(std::string_view sentence, const Words& keys) {
    if (!keys.empty()) plan_.notes.push_back(fmt::format("{}: {}.", sentence, join_some(keys)));
  }

  // The merged model may have the keys of the loaded model, or those of the base's files.
  void rename() {
    renaming_ = find_renaming(base_model_.weights, adapter_.layers);
    for (const auto& [key, leaf] : base_model_.weights)
      add_distinct(base_, loaded_name(key, renaming_), leaf);
    for (const auto& [key, leaf] : merged_model_.weights) {
      std::string name = loaded_name(key, {});
      if (!base_.contains(name) && base_.contains(loaded_name(key, renaming_)))
        name = loaded_name(key, renaming_);
      if (merged_.contains(name)) name = key + "~";
      merged_.emplace(name, leaf);
      spellings_.emplace(name, key);
    }
    std::vector<PrefixChange> changes = renaming_.parts;
    changes.push_back(renaming_.trunk);
    for (const auto& [removed, added] : changes) {
      if (removed != added)
        plan_.notes.push_back(
            fmt::format("The base's `{}*` is taken as the adapter's `{}*`.", removed, added));
    }
  }

  Words tied_to(const std::string& key) const { return ties_.contains(key) ? ties_.at(key) : Words{key}; }

  const Tensor* start_of(const std::string& key) const {
    if (const Tensor* copy = find_tensor(adapter_.copies, key)) return copy;
    const Tensor* replacement = first_in(adapter_.replacements, tied_to(key));
    return replacement != nullptr ? replacement : first_in(base_, tied_to(key));
  }

  [[noreturn]] void fail_on(const std::string& key) const {
    const auto meant = nearest(key, keys_of(base_));
    throw Error(
        "{}: is for a model with {}, which {} lacks{}. Give the base that it was trained on{}, under the "
        "names that the loaded model has",
        adapter_.file.string(), key, base_model_.path, meant ? fmt::format(" (it has {})", *meant) : "",
        adapter_.config.base_model.empty() ? "" : fmt::format(", \"{}\"", adapter_.config.base_model));
  }

  void add_updates(const Layer& layer) {
    const std::string key = layer.name + ".weight";
    const Tensor* weight = start_of(key);
    if (weight == nullptr) fail_on(key);
    const bool is_transposed =
        is_stored_transposed(layer, weight->shape, base_, adapter_.config.fan_in_fan_out);
    if (auto update = weight_update(layer, weight->shape, is_transposed)) {
      updates_.emplace(key, std::move(*update));
    } else {
      plan_.unfitting[key] =
          fmt::format("is {} in the base, which lora_B {} and lora_A {} do not fit",
                      show_shape(weight->shape), show_shape(layer.b.shape), show_shape(layer.a.shape));
      return;
    }
    if (!layer.bias) return;
    const Tensor* bias = start_of(layer.name + ".bias");
    if (bias == nullptr || bias->shape != layer.bias->shape) {
      throw Error("{}: lora_bias: {} has no bias in {} to take lora_B's, so PEFT cannot merge it",
                  adapter_.config.file.string(), layer.name, base_model_.path);
    }
    updates_.emplace(layer.name + ".bias", bias_update(layer));
  }

  void check_adapter() {
    const LoraConfig& config = adapter_.config;
    for (const auto& [key, leaf] : adapter_.replacements) {
      if (first_in(base_, tied_to(key)) == nullptr && !merged_.contains(key) &&
          !adapter_.copies.contains(key))
        throw Error("{}: {}: is neither a LoRA tensor, nor in modules_to_save, nor a tensor of {}",
                    adapter_.file.string(), key, base_model_.path);
    }
    // Where parts were renamed, a module that neither model has may just be stored under another name.
    for (const auto& [key, leaf] : adapter_.copies) {
      if (!renaming_.parts.empty() && !base_.contains(key) && !merged_.contains(key)) fail_on(key);
    }
    Words bare;
    for (const auto& [key, leaf] : merged_) {
      if (!base_.contains(key) || adapter_.copies.contains(key)) continue;
      if (config.saved_module_of(key) && !is_obsolete_buffer(key, std::get<Tensor>(leaf)))
        throw Error("{}: modules_to_save: covers {}, which {} lacks", config.file.string(), key,
                    adapter_.file.string());
      const std::string module = key.substr(0, key.rfind('.'));
      if (config.targets && key.ends_with(".weight") && config.targets(module) && !updates_.contains(key) &&
          !plan_.unfitting.contains(key))
        bare.push_back(module);
    }
    note("The config targets these layers, but the adapter has no tensors for them", bare);
  }

  Merge merge_of(const std::string& key, const Words& sharers) const {
    const Tensor* stored = first_in(base_, tied_to(key));
    Merge merge{
        *start_of(key), {}, stored != nullptr && is_plain_float(stored->dtype) ? stored->dtype : base_type_};
    for (const std::string& each : adapter_.copies.contains(key) ? Words{} : sharers) {
      if (updates_.contains(each)) merge.updates.push_back(updates_.at(each));
    }
    return merge;
  }

  // What a loader ties to a key that the merged model does not store.
  std::optional<std::string> stand_in_for(const std::string& key) const {
    if (is_output_head(key) && merged_model_.tie_word_embeddings == false) return std::nullopt;
    std::optional<std::string> found;
    for (const std::string& other : tied_to(key)) {
      if (merged_.contains(other) && (!found || adapter_.copies.contains(*found))) found = other;
    }
    return found;
  }

  bool is_other_class() const {
    const std::string& ours = base_model_.architecture;
    const std::string& theirs = merged_model_.architecture;
    if (adapter_.config.task_type.ends_with("_LM")) return false;
    if (!ours.empty() && !theirs.empty()) return ours != theirs;
    return !renaming_.trunk.removed.empty() || std::ranges::any_of(adapter_.copies, [&](const auto& copy) {
      return first_in(base_, tied_to(copy.first)) == nullptr;
    });
  }

  bool is_left_out(const Expectation& absent) {
    if (is_obsolete_buffer(absent.key, absent.merge.start)) {
      obsolete_.push_back(absent.key);
      return true;
    }
    const bool is_unused = !absent.is_saved && !updates_.contains(absent.key) &&
                           is_unused_head(absent.key, merged_, merged_model_.architecture, is_other_class());
    if (is_unused) heads_.push_back(absent.key);
    return is_unused;
  }

  void add(const std::string& key) {
    if (start_of(key) == nullptr) return void(plan_.extra.emplace(spellings_.at(key), merged_.at(key)));
    const Words group = tied_to(key);
    if (std::ranges::any_of(group, [&](const std::string& each) { return plan_.unfitting.contains(each); }))
      return;
    const bool is_copy = adapter_.copies.contains(key);
    Expectation expected{.key = merged_.contains(key) ? spellings_.at(key) : key,
                         .merge = merge_of(key, group),
                         .is_saved = is_copy || first_in(adapter_.replacements, group) != nullptr};
    if (const Tensor* stored = first_in(base_, group); stored != nullptr && expected.is_saved)
      expected.in_base = *stored;
    if (merged_.contains(key)) {
      expected.actual = *find_tensor(merged_, key);
      if (group.size() > 1) consider_tie(expected, key, group);
    } else if (const auto other = stand_in_for(key)) {
      if (!is_copy && !adapter_.copies.contains(*other)) return;
      expected.actual = *find_tensor(merged_, *other);
    } else if (is_left_out(expected)) {
      return;
    }
    plan_.tensors.push_back(std::move(expected));
  }

  void consider_tie(Expectation& expected, const std::string& key, const Words& group) const {
    const auto head = std::ranges::find_if(group, is_output_head);
    const bool stores_head = head != group.end() && merged_.contains(*head);
    if (adapter_.copies.contains(key)) {
      if (stores_head && merged_model_.tie_word_embeddings == true &&
          !same_bits(*find_tensor(merged_, *head), *first_in(merged_, group))) {
        expected.tie_note = fmt::format(
            "{} has weights of its own now, but config.json still has tie_word_embeddings, so a loader may "
            "replace "
            "them with the embedding. Set that to false.",
            *head);
      }
      return;
    }
    if (!expected.is_adapted()) return;
    expected.tie_note = fmt::format(
        "These keys are one tensor: {}. So PEFT's merge of a layer into one changes all. The merged model "
        "may therefore "
        "not "
        "compute what the adapter did on its base; to avoid that, untie them before the merge.",
        join(group));
    if (!stores_head || merged_model_.tie_word_embeddings == true) return;
    Words side = group;
    std::erase_if(side, [&](const std::string& each) { return is_output_head(each) != is_output_head(key); });
    expected.if_untied = merge_of(key, side);
  }

  const Model& base_model_;
  const Model& merged_model_;
  const Adapter& adapter_;
  DType base_type_;
  Renaming renaming_;
  Tree base_, merged_;
  std::map<std::string, std::string> spellings_;
  std::set<std::string> keys_;
  std::map<std::string, Words> ties_;
  std::map<std::string, Update> updates_;
  Words obsolete_, heads_;
  Plan plan_;
};

}  // namespace

Plan plan_merge(const Model& base, const Model& merged, const Adapter& adapter) {
  return Planner(base, merged, adapter).run();
}

}  // namespace ckptcheck::peft
