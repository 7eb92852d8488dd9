#include "harness/formats/model_files.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <set>
#include <tuple>

#include "harness/tree/error.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

enum class Library { kTransformers, kDiffusers, kPeft };

// In the order in which each library's from_pretrained looks for them. Only diffusers prefers an index.
constexpr std::array<std::pair<std::string_view, Library>, 10> kWeightsFiles{{
    {"model.safetensors", Library::kTransformers},
    {"model.safetensors.index.json", Library::kTransformers},
    {"pytorch_model.bin", Library::kTransformers},
    {"pytorch_model.bin.index.json", Library::kTransformers},
    {"diffusion_pytorch_model.safetensors.index.json", Library::kDiffusers},
    {"diffusion_pytorch_model.safetensors", Library::kDiffusers},
    {"diffusion_pytorch_model.bin", Library::kDiffusers},
    {"diffusion_pytorch_model.bin.index.json", Library::kDiffusers},
    {"adapter_model.safetensors", Library::kPeft},
    {"adapter_model.bin", Library::kPeft},
}};

std::string_view folder_of(std::string_view path) { return path.substr(0, path.rfind('/') + 1); }
std::string_view base_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

struct WeightsName {
  Library library;
  std::string_view variant;
  std::size_t place;
};

// In model.tmp.safetensors and model.rank0.safetensors, the word marks an unfinished file or a part.
bool is_variant(std::string_view word) {
  return !word.empty() && std::isalpha(static_cast<unsigned char>(word[0])) != 0 &&
         word.find('.') == std::string_view::npos &&
         !any_glob_matches({"tmp*", "temp*", "part*", "incomplete", "rank*", "shard*", "*-of-*"}, word);
}

// A variant stands before the last suffix: model.fp16.safetensors, model.safetensors.index.fp16.json.
std::optional<WeightsName> parse_weights_name(std::string_view file) {
  const std::string_view name = base_of(file);
  for (std::size_t place = 0; place < kWeightsFiles.size(); ++place) {
    const auto [plain, library] = kWeightsFiles.at(place);
    if (name == plain) return WeightsName{library, "", place};
    const std::size_t dot = plain.rfind('.');
    if (name.size() <= plain.size() || !name.starts_with(plain.substr(0, dot + 1)) ||
        !name.ends_with(plain.substr(dot)))
      continue;
    const std::string_view variant = name.substr(dot + 1, name.size() - plain.size() - 1);
    if (library != Library::kPeft && is_variant(variant)) return WeightsName{library, variant, place};
  }
  return std::nullopt;
}

bool can_hold_tensors(std::string_view file) {
  constexpr std::array<std::string_view, 14> kEndings{".safetensors", ".bin", ".pt",    ".pth",    ".ckpt",
                                                      ".pkl",         ".npy", ".npz",   ".gguf",   ".json",
                                                      ".tar",         ".h5",  ".keras", ".msgpack"};
  return std::any_of(kEndings.begin(), kEndings.end(),
                     [&](std::string_view ending) { return file.ends_with(ending); });
}

// For each folder, the files that its tensors lie in. The empty name stands for shards.
std::map<std::string_view, Words> files_with_tensors(const Tree& tree) {
  std::map<std::string_view, Words> folders;
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr || tensor->opaque) continue;
    const std::string_view file = file_of(key);
    if (file.empty() && can_hold_tensors(key)) continue;  // a file that is one bare array
    Words& files = folders[folder_of(file.empty() ? key : file)];
    if (files.empty() || files.back() != file) files.emplace_back(file);
  }
  return folders;
}

}  // namespace

std::string_view file_of(std::string_view key) {
  for (std::size_t end = key.find('/'); end != std::string_view::npos; end = key.find('/', end + 1)) {
    if (can_hold_tensors(key.substr(0, end))) return key.substr(0, end);
  }
  return {};
}

bool is_weights_file(std::string_view file) { return parse_weights_name(file).has_value(); }

bool is_adapter_file(std::string_view file) {
  const auto name = parse_weights_name(file);
  return name && name->library == Library::kPeft;
}

bool are_alternatives(std::string_view a, std::string_view b) {
  const auto first = parse_weights_name(a);
  const auto second = parse_weights_name(b);
  return first && second && first->library == second->library && first->variant == second->variant;
}

Words in_load_order(Words names) {
  std::map<std::tuple<bool, std::string, std::size_t>, std::string> ordered;
  for (std::string& file : names) {
    if (const auto name = parse_weights_name(file)) {
      std::tuple order(name->library == Library::kPeft, std::string(name->variant), name->place);
      ordered.emplace(std::move(order), std::move(file));
    }
  }
  names.clear();
  for (auto& [order, file] : ordered) names.push_back(std::move(file));
  return names;
}

Words weights_files(const Tree& tree) {
  Words files;
  for (const auto& [folder, names] : files_with_tensors(tree)) {
    const Words ordered = in_load_order(names);
    if (!contains(names, "") && !ordered.empty()) files.push_back(ordered.front());
  }
  return files;
}

Words ignored_adapters(const Tree& tree) {
  Words files;
  for (const auto& [folder, names] : files_with_tensors(tree)) {
    Words adapters = in_load_order(names);
    std::erase_if(adapters, [](const std::string& file) { return !is_adapter_file(file); });
    if (adapters.size() > 1) files.insert(files.end(), adapters.begin() + 1, adapters.end());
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
