#include "harness/adapter/names.h"

#include <algorithm>
#include <array>
#include <set>

namespace ckptcheck::peft {
namespace {

std::string first_part(const std::string& key) { return key.substr(0, key.find('.') + 1); }

// transformers does not remove or add these.
bool is_wrapper(std::string_view prefix) {
  return contains({"_orig_mod.", "module.", "base_model."}, prefix);
}

PrefixChange find_trunk_prefix(const Tree& weights, const std::vector<Layer>& layers) {
  std::set<std::pair<std::string, std::string>> changes;
  for (const auto& [key, leaf] : weights) changes.emplace(first_part(key), "");
  for (const Layer& layer : layers) changes.emplace("", first_part(layer.name));
  const auto found = [&](const std::string& removed, const std::string& added) {
    return std::ranges::count_if(layers, [&](const Layer& layer) {
      return layer.name.starts_with(added) &&
             weights.contains(removed + layer.name.substr(added.size()) + ".weight");
    });
  };
  PrefixChange best;
  auto most = found("", "");
  for (const auto& [removed, added] : changes) {
    if (const auto count = found(removed, added); count > most && !is_wrapper(removed + added)) {
      best = {removed, added};
      most = count;
    }
  }
  return best;
}

// Two names may be of one layer if they agree from its number on. The result counts the words that they share
// before that, and is 0 if they cannot be.
std::ptrdiff_t kinship(const std::string& stored, const std::string& loaded, PrefixChange& change) {
  auto from = split_after(stored, "."), to = split_after(loaded, ".");
  bool is_numbered = false;
  for (; from.size() > 1 && to.size() > 1 && from.back() == to.back(); from.pop_back(), to.pop_back())
    is_numbered |= is_digits(from.back().substr(0, from.back().size() - 1));
  const auto has_digit = [](std::string_view part) { return is_digits(part.substr(0, part.size() - 1)); };
  if (!is_numbered || std::ranges::any_of(from, has_digit) || std::ranges::any_of(to, has_digit)) return 0;
  change = {join({from.begin(), from.end()}, ""), join({to.begin(), to.end()}, "")};
  if (std::ranges::any_of(to, is_wrapper) || std::ranges::any_of(from, is_wrapper)) return 0;
  return std::ranges::count_if(from, [&](std::string_view part) { return std::ranges::count(to, part) > 0; });
}

// Empty unless one key is more like it than all the others.
std::optional<PrefixChange> find_part(const Tree& weights, const std::string& loaded) {
  std::optional<PrefixChange> best;
  std::ptrdiff_t most = 0;
  for (const auto& [key, leaf] : weights) {
    PrefixChange change;
    const std::ptrdiff_t shared = kinship(key, loaded, change);
    if (shared >= most) best = shared > most ? std::optional(change) : std::nullopt;
    most = std::max(most, shared);
  }
  return best;
}

}  // namespace

Renaming find_renaming(const Tree& weights, const std::vector<Layer>& layers) {
  Renaming renaming{find_trunk_prefix(weights, layers)};
  const auto names_under = [&](const Renaming& tried) {
    std::set<std::string> names;
    for (const auto& [key, leaf] : weights) names.insert(loaded_name(key, tried));
    return names;
  };
  std::set<std::string> names = names_under(renaming);
  for (const Layer& layer : layers) {
    const std::string key = layer.name + ".weight";
    if (names.contains(key)) continue;
    const auto part = find_part(weights, key);
    if (!part) continue;
    renaming.parts.push_back(*part);
    names = names_under(renaming);
  }
  return renaming;
}

std::string loaded_name(std::string key, const Renaming& renaming) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kOldEndings{{
      {"LayerNorm.gamma", "LayerNorm.weight"},
      {"LayerNorm.beta", "LayerNorm.bias"},
      {".weight_g", ".parametrizations.weight.original0"},
      {".weight_v", ".parametrizations.weight.original1"},
  }};
  for (const auto& [old, current] : kOldEndings) {
    if (key.ends_with(old)) key.replace(key.size() - old.size(), old.size(), current);
  }
  const auto part = std::ranges::find_if(
      renaming.parts, [&](const PrefixChange& each) { return key.starts_with(each.removed); });
  const PrefixChange& prefix = part != renaming.parts.end() ? *part : renaming.trunk;
  return prefix.added + key.substr(key.starts_with(prefix.removed) ? prefix.removed.size() : 0);
}

}  // namespace ckptcheck::peft
