#include "harness/formats/model_files.h"

#include <algorithm>
#include <array>
#include <set>

#include "harness/tree/error.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// In the order in which a loader looks for them.
constexpr std::array<std::string_view, 6> kWeightsFiles{
    "model.safetensors",           "pytorch_model.bin",         "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin"};

std::string_view folder_of(std::string_view path) { return path.substr(0, path.rfind('/') + 1); }
std::string_view base_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

std::string_view file_of(std::string_view key) {
  constexpr std::array<std::string_view, 11> kEndings{
      ".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".npy", ".npz", ".gguf", ".json", ".tar"};
  for (std::size_t end = key.find('/'); end != std::string_view::npos; end = key.find('/', end + 1)) {
    const std::string_view file = key.substr(0, end);
    if (std::any_of(kEndings.begin(), kEndings.end(),
                    [&](std::string_view ending) { return file.ends_with(ending); }))
      return file;
  }
  return {};
}

bool is_weights_file(std::string_view file) {
  const std::string_view name = base_of(file);
  return std::find(kWeightsFiles.begin(), kWeightsFiles.end(), name.substr(0, name.find(".index.json"))) !=
         kWeightsFiles.end();
}

Words weights_files(const Tree& tree) {
  std::map<std::string_view, std::ptrdiff_t> best;  // for each folder, a place in the list; -1 for shards
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr || tensor->opaque || key.ends_with(".npy") || key.ends_with(".pt")) continue;
    const std::string_view file = file_of(key);
    const auto place = file.empty() ? -1
                                    : std::find(kWeightsFiles.begin(), kWeightsFiles.end(), base_of(file)) -
                                          kWeightsFiles.begin();
    auto& slot = best.emplace(folder_of(file.empty() ? key : file), place).first->second;
    slot = std::min(slot, place);
  }
  Words files;
  for (const auto& [folder, place] : best) {
    if (place >= 0 && place < std::ssize(kWeightsFiles))
      files.push_back(std::string(folder).append(kWeightsFiles.at(place)));
  }
  return files;
}

std::string lifted(std::string_view key, const Words& files) {
  const std::string_view file = file_of(key);
  return contains(files, file) ? std::string(folder_of(file)).append(key.substr(file.size() + 1))
                               : std::string(key);
}

void lift(Tree& tree, const std::string& file) {
  const std::string prefix = file + "/";
  Tree inside;
  for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix);)
    inside.insert(tree.extract(at++));
  for (auto& [key, leaf] : inside) add_distinct(tree, lifted(key, {file}), std::move(leaf));
}

bool describes_model(std::string_view key) {
  static const Words kFiles{"*config.json",      "tokenizer*.json",      "tokenizer.model",
                            "spiece.model",      "sentencepiece*.model", "special_tokens_map.json",
                            "added_tokens.json", "vocab.json",           "vocab.txt",
                            "merges.txt",        "chat_template.*",      "*.md",
                            "LICENSE*",          ".gitattributes"};
  return any_glob_matches(kFiles, key.substr(0, key.find('/')));
}

Tree select_subtree(Tree tree, std::string key, std::string_view name) {
  while (key.ends_with('/') || key.ends_with('.')) key.pop_back();
  for (const std::string& file : weights_files(tree)) {
    if (!key.starts_with(file)) lift(tree, file);
  }
  Tree branch = subtree(tree, key);
  const std::string prefix = key + ".";
  for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix); ++at) {
    const bool cuts_a_file_name = file_of(at->first).size() > key.size();
    if (!cuts_a_file_name) add_distinct(branch, at->first.substr(prefix.size()), at->second);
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
