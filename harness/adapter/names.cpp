#include "harness/adapter/names.h"

#include <algorithm>
#include <array>
#include <set>

namespace ckptcheck::peft {
namespace {

std::string first_part(const std::string& key) { return key.substr(0, key.find('.') + 1); }

// transformers does not remove or add these.
bool is_wrapper(const std::string& prefix) {
  return contains({"_orig_mod.", "module.", "base_model."}, prefix);
}

}  // namespace

TrunkPrefix find_trunk_prefix(const Tree& weights, const std::vector<Layer>& layers) {
  std::set<std::pair<std::string, std::string>> changes;
  for (const auto& [key, leaf] : weights) changes.emplace(first_part(key), "");
  for (const Layer& layer : layers) changes.emplace("", first_part(layer.name));
  const auto found = [&](const std::string& removed, const std::string& added) {
    return std::ranges::count_if(layers, [&](const Layer& layer) {
      return layer.name.starts_with(added) &&
             weights.contains(removed + layer.name.substr(added.size()) + ".weight");
    });
  };
  TrunkPrefix best;
  auto most = found("", "");
  for (const auto& [removed, added] : changes) {
    if (const auto count = found(removed, added); count > most && !is_wrapper(removed + added)) {
      best = {removed, added};
      most = count;
    }
  }
  return best;
}

std::string loaded_name(std::string key, const TrunkPrefix& prefix) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kOldEndings{{
      {"LayerNorm.gamma", "LayerNorm.weight"},
      {"LayerNorm.beta", "LayerNorm.bias"},
      {".weight_g", ".parametrizations.weight.original0"},
      {".weight_v", ".parametrizations.weight.original1"},
  }};
  for (const auto& [old, current] : kOldEndings) {
    if (key.ends_with(old)) key.replace(key.size() - old.size(), old.size(), current);
  }
  return prefix.added + key.substr(key.starts_with(prefix.removed) ? prefix.removed.size() : 0);
}

}  // namespace ckptcheck::peft
