#include "harness/adapter/ties.h"

#include <algorithm>
#include <set>

#include "harness/compare/explain.h"

namespace ckptcheck::peft {
namespace {

// The place of the first name that the key's module has, or the number of names.
std::size_t place_among(const Words& modules, std::string_view key) {
  const std::string dotted = "." + std::string(key);
  return std::ranges::find_if(
             modules, [&](const std::string& name) { return dotted.ends_with("." + name + ".weight"); }) -
         modules.begin();
}

const Words& embedding_names() {
  static const Words kNames{
      "shared",         "encoder.embed_tokens", "embed_tokens",       "wte", "word_embeddings", "embed_in",
      "tok_embeddings", "tokens_embed",         "backbone.embeddings"};
  return kNames;
}

std::size_t merge_order(std::string_view key) { return place_among(embedding_names(), key); }

Words tied_embeddings(const Tree& base, const std::set<std::string>& keys, bool ties_the_head) {
  Words group;
  for (const std::string& key : keys) {
    if (merge_order(key) < embedding_names().size() || (ties_the_head && is_output_head(key)))
      group.push_back(key);
  }
  std::ranges::stable_sort(group, {}, merge_order);
  const auto stored = std::ranges::find_if(group, [&](const std::string& key) { return base.contains(key); });
  if (stored == group.end()) return {};
  const Tensor& first = *find_tensor(base, *stored);
  std::erase_if(group, [&](const std::string& key) {
    const Tensor* tensor = find_tensor(base, key);
    return tensor != nullptr && tensor != &first && !same_bits(*tensor, first);
  });
  return group;
}

}  // namespace

bool is_output_head(std::string_view key) {
  static const Words kNames{"lm_head",  "lm_head.decoder", "predictions.decoder", "vocab_projector",
                            "proj_out", "embed_out",       "output_projection",   "generator_lm_head"};
  return key == "decoder.weight" || place_among(kNames, key) < kNames.size();
}

std::vector<Words> ties_of(const Tree& base, const Words& others, bool ties_the_head) {
  std::set<std::string> keys(others.begin(), others.end());
  for (const auto& [key, leaf] : base) keys.insert(key);
  std::vector<Words> groups;
  std::set<std::string> taken;
  const auto add = [&](Words group) {
    const auto is_taken = [&](const std::string& key) { return taken.contains(key); };
    const auto is_stored = [&](const std::string& key) { return base.contains(key); };
    if (group.size() < 2 || std::ranges::any_of(group, is_taken) || std::ranges::none_of(group, is_stored))
      return;
    taken.insert(group.begin(), group.end());
    std::ranges::stable_sort(group, {}, merge_order);
    groups.push_back(std::move(group));
  };
  add(tied_embeddings(base, keys, ties_the_head));
  for (Words& group : tied_groups(base)) add(std::move(group));
  // The head of a masked language model has its bias under two names.
  for (const std::string& key : keys) {
    if (!key.ends_with(".decoder.bias") || !is_output_head(replaced(key, ".bias", ".weight"))) continue;
    const std::string outer = replaced(key, ".decoder.bias", ".bias");
    const bool differ = base.contains(key) && base.contains(outer) &&
                        !same_bits(*find_tensor(base, key), *find_tensor(base, outer));
    if (keys.contains(outer) && !differ) add({outer, key});
  }
  return groups;
}

}  // namespace ckptcheck::peft
