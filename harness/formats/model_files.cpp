#include "harness/formats/model_files.h"

#include <set>

#include "harness/tree/error.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

std::string_view first_part(std::string_view key) { return key.substr(0, key.find('/')); }

bool has_prefix(const Tree& tree, const std::string& prefix) {
  const auto found = tree.lower_bound(prefix);
  return found != tree.end() && found->first.starts_with(prefix);
}

}  // namespace

std::optional<std::string> weights_file(const Tree& folder) {
  for (const auto& [key, leaf] : folder) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor != nullptr && !tensor->opaque && key.find('/') == std::string::npos && !is_in_file(key))
      return std::nullopt;
  }
  for (const char* name :
       {"model.safetensors", "pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin",
        "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"}) {
    if (has_prefix(folder, std::string(name) + "/")) return name;
  }
  return std::nullopt;
}

void lift(Tree& tree, const std::string& key) {
  const std::string prefix = key + "/";
  Tree lifted;
  for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix);)
    lifted.insert(tree.extract(at++));
  for (auto& [name, leaf] : lifted) add_distinct(tree, name.substr(prefix.size()), std::move(leaf));
}

bool describes_model(std::string_view key) {
  static const Words kFiles{
      "*config.json", "tokenizer*.json", "*.model",    "special_tokens_map.json", "added_tokens.json",
      "vocab.json",   "vocab.txt",       "merges.txt", "chat_template.*",         "*.md",
      "LICENSE*",     ".gitattributes"};
  return any_glob_matches(kFiles, first_part(key));
}

bool is_in_file(std::string_view key) {
  static const Words kFiles{"*.safetensors", "*.bin", "*.pt",  "*.pth",  "*.ckpt",
                            "*.pkl",         "*.npy", "*.npz", "*.gguf", "*.json"};
  return any_glob_matches(kFiles, first_part(key));
}

Tree select_subtree(const Tree& tree, std::string key, std::string_view name) {
  while (key.ends_with('/') || key.ends_with('.')) key.pop_back();
  Tree branch = subtree(tree, key);
  const std::string prefix = key + ".";
  if (branch.empty()) {
    for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix); ++at)
      branch.emplace(at->first.substr(prefix.size()), at->second);
  }
  if (!branch.empty()) return branch;
  std::set<std::string> choices;
  for (const auto& [other, leaf] : tree) {
    const std::size_t from = key.rfind('/') + 1;
    choices.insert(other.substr(0, other.find(other.find('/', from) != std::string::npos ? '/' : '.', from)));
  }
  throw Error("{}: nothing lies under \"{}\"; {}", name, key, suggest(key, {choices.begin(), choices.end()}));
}

}  // namespace ckptcheck
