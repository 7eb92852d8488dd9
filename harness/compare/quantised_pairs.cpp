#include "harness/compare/quantised_pairs.h"

#include <algorithm>

#include "harness/formats/python_types.h"
#include "harness/formats/quantised.h"

namespace ckptcheck {
namespace {

using ByKey = std::map<std::string, Quantised>;

ByKey by_key(const Tree& tree) {
  ByKey found;
  for (Quantised& each : quantised_in(tree)) found.emplace(each.key, std::move(each));
  return found;
}

bool is_float(const Tensor* tensor) {
  return tensor != nullptr && !tensor->opaque && is_floating(tensor->dtype);
}

void use_values(Tree& tree, const Quantised& quantised) {
  tree.at(quantised.key) = *quantised.values;
  for (const std::string& key : quantised.codes) tree.erase(key);
}

class Pairer {
 public:
  Pairer(Diff& diff, bool is_tolerant) : diff_(diff), is_tolerant_(is_tolerant) {}

  QuantisedPairs run() {
    const ByKey a = by_key(diff_.a);
    const ByKey b = by_key(diff_.b);
    for (const auto& [key, each] : a) {
      b.contains(key) ? pair_with_quantised(each, b.at(key)) : pair_with_float(each, diff_.a, diff_.b, "A");
    }
    for (const auto& [key, each] : b) {
      if (!a.contains(key)) pair_with_float(each, diff_.b, diff_.a, "B");
    }
    for (const auto& [key, leaf] : diff_.a) {
      const auto* first = std::get_if<Tensor>(&leaf);
      const Tensor* second = is_tolerant_ && is_float(first) ? find_tensor(diff_.b, key) : nullptr;
      if (is_float(second) && first->dtype != second->dtype && can_tally(*first, *second) &&
          (is_packed(first->dtype) || is_packed(second->dtype)))
        pairs_.by_value.insert(key);
    }
    if (!pairs_.by_value.empty())
      diff_.notes.push_back(fmt::format("Quantised, and compared by value: {}.",
                                        join_some({pairs_.by_value.begin(), pairs_.by_value.end()})));
    if (!left_out_.empty())
      diff_.notes.push_back(
          fmt::format("Not compared, since a plain tensor has no such setting: {}.", join_some(left_out_)));
    return std::move(pairs_);
  }

 private:
  void pair_with_quantised(const Quantised& a, const Quantised& b) {
    if (!is_tolerant_) return;
    for (const Quantised* each : {&a, &b}) {
      pairs_.exact.insert(each->settings.begin(), each->settings.end());
      if (!a.values || !b.values) pairs_.exact.insert(each->key);
    }
    if (!a.values || !b.values) return;
    use_values(diff_.a, a);
    use_values(diff_.b, b);
    if (a.is_lossless && b.is_lossless) return;
    drop_from_both(join_key(a.key, kTypeEntry));
    pairs_.by_value.insert(a.key);
  }

  void pair_with_float(const Quantised& quantised, Tree& own, const Tree& other, std::string_view side) {
    const auto& names = quantised.plain_names;
    const bool is_renamed =
        !names.empty() && !own.contains(names[0].second) && !other.contains(quantised.key);
    const std::string& key = is_renamed ? names[0].second : quantised.key;
    if (!is_float(find_tensor(other, key)) || !(is_tolerant_ || quantised.is_lossless)) return;
    if (!quantised.values)
      throw Error(
          "{} is stored as {} in {}, which this release cannot turn into floats; --ignore leaves it out",
          quantised.key, quantised.form, side);
    use_values(own, quantised);
    for (const std::string& setting : quantised.settings) {
      // The layer's input is multiplied by this one, so the weight alone is not the float layer.
      const bool changes_the_layer =
          setting.ends_with("/act_pre_scale") && find_tensor(own, setting) != nullptr;
      if (!changes_the_layer && !other.contains(setting) && own.erase(setting) > 0)
        left_out_.push_back(setting);
    }
    for (const auto& [packed, plain] : is_renamed ? names : decltype(quantised.plain_names){}) {
      if (own.emplace(plain, own.at(packed)).second) own.erase(packed);
    }
    if (!is_tolerant_) return;
    drop_from_both(join_key(key, kTypeEntry));
    if (key.ends_with("weight")) {
      const std::string layer = key.substr(0, key.rfind("weight"));
      for (const char* module : {"", "_packed_params."})
        drop_from_both(fmt::format("{}{}{}", layer, module, kModuleEntry));
    }
    if (!quantised.is_lossless) pairs_.by_value.insert(key);
  }

  void drop_from_both(const std::string& key) {
    diff_.a.erase(key);
    diff_.b.erase(key);
  }

  Diff& diff_;
  bool is_tolerant_;
  QuantisedPairs pairs_;
  Words left_out_;
};

}  // namespace

QuantisedPairs pair_quantised(Diff& diff, const Tolerance& tolerance) {
  return Pairer(diff, !tolerance.is_bitwise()).run();
}

void fold_attributes(Differences& differences) {
  std::set<std::string, std::less<>> differing;
  for (const Difference& each : differences) differing.insert(differing.end(), each.key);
  std::erase_if(differences, [&](const Difference& each) {
    const auto owner = stored_owner(each.key);
    return owner && differing.contains(*owner);
  });
}

}  // namespace ckptcheck
