#include "harness/compare/diff_summary.h"

#include <algorithm>
#include <set>

#include "harness/compare/component.h"
#include "harness/formats/quantised.h"
#include "harness/formats/ranks/placement.h"
#include "harness/formats/unparsed.h"

namespace ckptcheck {
namespace {

using enum Component;

const Tensor* parsed_tensor(const Tree& tree, std::string_view key) {
  const Tensor* tensor = find_tensor(tree, key);
  return tensor != nullptr && !tensor->opaque ? tensor : nullptr;
}

std::string_view dict_of(std::string_view key) { return key.substr(0, key.rfind('/') + 1); }

class Labeller {
 public:
  explicit Labeller(const Diff& diff) : diff_(diff) {
    for (const Tree* tree : {&diff.a, &diff.b}) {
      for (const Quantised& each : quantised_in(*tree)) {
        // Its codes are whole numbers, but it stands for floats.
        const Component component = component_of(each.key, Tensor{DType::kF32, {2}});
        parts_.emplace(each.key, component);
        for (const Words* keys : {&each.codes, &each.settings}) {
          for (const std::string& key : *keys) parts_.emplace(key, component);
        }
      }
    }
  }

  Component of(const std::string& key, const Leaf& leaf) const {
    if (const auto part = parts_.find(key); part != parts_.end()) return part->second;
    if (const std::size_t slash = key.rfind('/');
        slash != std::string::npos && key.substr(slash + 1) == kShardEntry)
      return component_of(key.substr(0, slash), Tensor{DType::kF32, {2}});
    const Component guess = component_of(key, leaf);
    // GPTQ and AWQ keep a layer's weight as whole numbers.
    const bool is_packed_weight =
        key.ends_with(".qweight") || key.ends_with(".qzeros") || key.ends_with(".g_idx");
    return guess == kOther && is_packed_weight ? kWeights : guess;
  }

  Component of(const std::string& key) const {
    const Tensor* tensor = tensor_at(key);
    return tensor != nullptr ? of(key, *tensor)
                             : of(key, diff_.a.contains(key) ? diff_.a.at(key) : diff_.b.at(key));
  }

  const Tensor* tensor_at(std::string_view key) const {
    const Tensor* tensor = parsed_tensor(diff_.a, key);
    return tensor != nullptr ? tensor : parsed_tensor(diff_.b, key);
  }

 private:
  const Diff& diff_;
  std::map<std::string, Component> parts_;
};

// A layer may be called anything, so a word in a key does not rule out a weight.
bool may_be_a_weight(const std::string& key, const Tensor& tensor, Component component,
                     bool is_among_weights) {
  if (component == kOther) return true;
  if (!is_among_weights) return false;
  if (key.ends_with("weight") || key.ends_with("bias") || key.ends_with("kernel")) return true;
  const bool has_a_known_name = key.find("exp_avg") != std::string::npos || key.ends_with("step") ||
                                key.ends_with("momentum_buffer") || key.ends_with("running_mean") ||
                                key.ends_with("running_var");
  return is_floating(tensor.dtype) && !has_a_known_name;
}

// A file that is only bytes to us, or a number in a plain list.
bool may_hold_weights(const std::string& key, const Leaf& leaf) {
  const auto* value = std::get_if<Value>(&leaf);
  if (value == nullptr) return has_weights_suffix(key) || component_of_key(key) == kWeights;
  return value->as<double>() != nullptr && component_of_key(key) == kWeights && !key.ends_with("decay");
}

}  // namespace

DiffSummary summary_of(const Diff& diff) {
  const Labeller labels(diff);
  DiffSummary summary;
  std::set<std::string_view> dicts_of_weights;
  for (const auto& [key, leaf] : diff.a) {
    if (stored_owner(key)) continue;
    const Component component = labels.of(key, leaf);
    ++summary.rows[component].keys;
    if (component == kWeights) dicts_of_weights.insert(dict_of(key));
  }
  for (const Difference& each : diff.differences) {
    const Component component = summary.components.emplace_back(labels.of(each.key));
    DiffSummary::Row& row = summary.rows[component];
    if (each.kind == Difference::Kind::kExtra || stored_owner(each.key)) {
      ++row.keys;
    } else if (const Component counted = labels.of(each.key, diff.a.at(each.key)); counted != component) {
      ++row.keys;
      if (--summary.rows[counted].keys == 0) summary.rows.erase(counted);
    }
    ++row.differing;
    row.largest = std::max(row.largest, each.largest);
    const Tensor* tensor = labels.tensor_at(each.key);
    const bool is_among_weights = dicts_of_weights.contains(dict_of(each.key));
    if (component != kWeights &&
        (tensor != nullptr
             ? may_be_a_weight(each.key, *tensor, component, is_among_weights)
             : may_hold_weights(each.key, (diff.a.contains(each.key) ? diff.a : diff.b).at(each.key))))
      summary.possible_weights.push_back(each.key);
  }
  return summary;
}

}  // namespace ckptcheck
