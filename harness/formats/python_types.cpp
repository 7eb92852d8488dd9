#include "harness/formats/python_types.h"

#include "harness/formats/model_files.h"

namespace ckptcheck {

std::string_view plain_type_of(const Value& scalar) {
  if (scalar.is_null()) return "None";
  if (scalar.as<bool>() != nullptr) return "bool";
  if (scalar.as<double>() != nullptr) return "float";
  return scalar.is_number() || scalar.as<BigInteger>() != nullptr ? "int" : "str";
}

std::string_view plain_type_of(const Leaf& leaf) {
  const auto* tensor = std::get_if<Tensor>(&leaf);
  if (tensor == nullptr) return plain_type_of(std::get<Value>(leaf));
  return tensor->opaque ? "str" : kTensorType;
}

const std::string* find_entry(const Tree& types, std::string_view key, std::string_view entry) {
  const auto found = types.find(join_key(key, entry));
  return found != types.end() ? std::get<Value>(found->second).as<std::string>() : nullptr;
}

Tree select_python_types(Tree types, const Tree& tree, std::string key) {
  while (key.ends_with('/') || key.ends_with('.')) key.pop_back();
  if (key.empty()) return types;
  for (const std::string& file : weights_files(tree)) {
    if (!key.starts_with(file)) lift(types, file);
  }
  Tree branch = subtree(types, key);
  branch.erase(std::string(kKeyTypeEntry));
  const std::string prefix = key + ".";
  for (auto at = types.lower_bound(prefix); at != types.end() && at->first.starts_with(prefix); ++at) {
    if (file_of(at->first).size() <= key.size()) branch.emplace(at->first.substr(prefix.size()), at->second);
  }
  // Keys that were cut at a dot are still those of a dict.
  const std::size_t slash = key.rfind('/');
  if (find_entry(types, key.substr(0, slash == std::string::npos ? 0 : slash), kTypeEntry) != nullptr)
    branch.emplace(kTypeEntry, Value("dict"));
  return branch;
}

std::optional<std::string_view> owning_tensor(const Tree& tree, std::string_view key) {
  for (std::size_t end = 0; end < key.size(); end = key.find('/', end + 1)) {
    const Tensor* tensor = find_tensor(tree, key.substr(0, end));
    if (tensor != nullptr && !tensor->opaque) return key.substr(0, end);
  }
  return std::nullopt;
}

}  // namespace ckptcheck
