#include "harness/tree/tree.h"

#include "harness/tree/limits.h"

namespace ckptcheck {
namespace {

void add_leaf(Tree& tree, std::string_view key, Leaf leaf) {
  if (!tree.emplace(key, std::move(leaf)).second) throw Error("two values have the key \"{}\"", key);
}

template <typename Add>
void flatten(std::string_view key, const Value& value, const Add& add) {
  const auto* list = value.as<Value::List>();
  const auto* table = value.as<Value::Table>();
  if (list != nullptr && !list->empty()) {
    for (std::size_t i = 0; i < list->size(); ++i) flatten(join_key(key, std::to_string(i)), (*list)[i], add);
  } else if (table != nullptr && !table->empty()) {
    for (const Field& field : *table) flatten(join_key(key, field.key), field.value, add);
  } else {
    add(key, value);
  }
}

TreeSize size_of(const Value& value) {
  TreeSize size;
  if (const auto* list = value.as<Value::List>()) {
    for (const Value& item : *list) size.add(size_of(item), 1);
  } else if (const auto* table = value.as<Value::Table>()) {
    for (const Field& field : *table) size.add(size_of(field.value), field.key.size());
  }
  return size.keys > 0 ? size : TreeSize{1, 0};
}

}  // namespace

std::string join_key(std::string_view parent, std::string_view child) {
  std::string key;
  key.reserve(parent.size() + 1 + child.size());
  key.append(parent).append(parent.empty() || child.empty() ? "" : "/").append(child);
  return key;
}

void add_value(Tree& tree, std::string_view key, const Value& value) {
  flatten(key, value, [&](std::string_view at, const Value& leaf) { add_leaf(tree, at, leaf); });
}

void add_distinct(Tree& tree, const std::string& key, Leaf leaf) {
  constexpr int kMostClashes = 100;
  TreeSize{static_cast<double>(tree.size() + 1)}.require_within_limits();
  std::string name = key;
  for (int count = 2; count <= kMostClashes + 1; ++count) {
    const auto at = tree.lower_bound(name);
    if (at == tree.end() || at->first != name) {
      tree.emplace_hint(at, std::move(name), std::move(leaf));
      return;
    }
    name = fmt::format("{}~{}", key, count);
  }
  throw LimitError("more than {} values have the key \"{}\", which is our limit", kMostClashes,
                   key.substr(0, 200));
}

void add_distinct_values(Tree& tree, std::string_view key, const Value& value) {
  size_of(value).require_within_limits();
  flatten(key, value,
          [&](std::string_view at, const Value& leaf) { add_distinct(tree, std::string(at), leaf); });
}

void add_tree(Tree& tree, std::string_view key, const Tree& branch) {
  for (const auto& [name, leaf] : branch) add_leaf(tree, join_key(key, name), leaf);
}

Tree tree_of(const Value& value) {
  Tree tree;
  add_value(tree, "", value);
  return tree;
}

Tree subtree(const Tree& tree, std::string_view key) {
  if (key.empty()) return tree;
  Tree branch;
  if (const auto leaf = tree.find(key); leaf != tree.end()) branch.emplace("", leaf->second);
  const std::string prefix = std::string(key) + "/";
  for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix); ++at) {
    add_leaf(branch, at->first.substr(prefix.size()), at->second);
  }
  return branch;
}

const Tensor* find_tensor(const Tree& tree, std::string_view key) {
  const auto found = tree.find(key);
  return found != tree.end() ? std::get_if<Tensor>(&found->second) : nullptr;
}

Words keys_of(const Tree& tree) {
  Words keys;
  keys.reserve(tree.size());
  for (const auto& [key, leaf] : tree) keys.push_back(key);
  return keys;
}

std::string show(const Leaf& leaf) {
  return std::visit([](const auto& held) { return held.show(); }, leaf);
}

}  // namespace ckptcheck
