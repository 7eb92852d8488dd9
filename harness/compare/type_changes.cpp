#include "harness/compare/type_changes.h"

#include <algorithm>
#include <set>

#include "harness/formats/python_types.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

std::string_view parent_of(std::string_view key) {
  const std::size_t slash = key.rfind('/');
  return key.substr(0, slash == std::string_view::npos ? 0 : slash);
}

const std::string* stated_type(const Checkpoint& side, std::string_view key) {
  return find_entry(side.python_types, key, kTypeEntry);
}

// Nothing unless the key is in a pickle.
std::optional<std::string> type_at(const Checkpoint& side, std::string_view key) {
  if (const std::string* type = stated_type(side, key)) return *type;
  const auto leaf = side.tree.find(key);
  if (leaf == side.tree.end() || (stated_type(side, parent_of(key)) == nullptr &&
                                  find_entry(side.python_types, key, kKeyTypeEntry) == nullptr))
    return std::nullopt;
  return std::string(plain_type_of(leaf->second));
}

// Nothing unless the key ends with that of a pickled dict.
std::optional<std::string> key_type_at(const Checkpoint& side, std::string_view key) {
  if (const std::string* type = find_entry(side.python_types, key, kKeyTypeEntry)) return *type;
  const std::string* parent = stated_type(side, parent_of(key));
  if (parent == nullptr || !type_at(side, key) ||
      any_glob_matches({"list", "tuple", "set", "frozenset", "collections.deque*", "torch.Size"}, *parent))
    return std::nullopt;
  return "str";
}

bool is_float(const std::string& type) {
  return type == "float" || type.starts_with(fmt::format("{}(F", kNumpyScalarType));
}

// The entries of one module in a state dict, without its prefix.
Words entries_of(const Tree& tree, const std::string& prefix) {
  Words names;
  for (auto at = tree.lower_bound(prefix); at != tree.end() && at->first.starts_with(prefix); ++at)
    names.push_back(at->first.substr(prefix.size()));
  return names;
}

// A copy of a state dict has no `_metadata`, so each module takes it for the oldest version. That changes
// nothing for a module with one version, or with no state, or for a batch norm that already has its counter.
bool loads_alike_without(const std::string& metadata, const Tree& tree, const std::string& prefix) {
  if (metadata == kFirstVersion) return true;
  const Words names = entries_of(tree, prefix);
  const Words batch_norm{"weight", "bias", "running_mean", "running_var", "num_batches_tracked"};
  return names.empty() || (metadata == "version = 2" && contains(names, batch_norm.back()) &&
                           std::all_of(names.begin(), names.end(),
                                       [&](const auto& name) { return contains(batch_norm, name); }));
}

class Finder {
 public:
  Finder(const Checkpoint& a, const Checkpoint& b, bool any_dtype) : a_(a), b_(b), any_dtype_(any_dtype) {}

  std::vector<TypeChange> run() {
    for (const auto& [key, entry] : a_.python_types) {
      const auto twin = b_.python_types.find(key);
      if (twin == b_.python_types.end() || std::get<Value>(twin->second) != std::get<Value>(entry))
        examine(key);
    }
    for (const auto& [key, entry] : b_.python_types) {
      if (!a_.python_types.contains(key)) examine(key);
    }
    find_whole_floats();
    return std::move(changes_);
  }

 private:
  void examine(const std::string& key) {
    const std::string owner(parent_of(key));
    const std::string_view entry = std::string_view(key).substr(key.rfind('/') + 1);
    if (entry == kTypeEntry) compare_types(owner);
    if (entry == kKeyTypeEntry) add(owner, key, key_type_at(a_, owner), key_type_at(b_, owner));
    if (entry == kOrderEntry) compare_orders(owner, key);
    if (entry.ends_with(kModuleEntry)) compare_modules(owner, key);
  }

  void add(const std::string& owner, const std::string& key, const std::optional<std::string>& a,
           const std::optional<std::string>& b) {
    if (a && b && *a != *b) changes_.push_back({owner, key, *a, *b});
  }

  void compare_types(const std::string& owner) {
    const auto a = type_at(a_, owner);
    const auto b = type_at(b_, owner);
    if (!a || !b || (any_dtype_ && is_float(*a) && is_float(*b))) return;
    // Leaves that are not even of one kind differ already.
    const auto leaf_a = a_.tree.find(owner);
    const auto leaf_b = b_.tree.find(owner);
    if ((leaf_a == a_.tree.end()) != (leaf_b == b_.tree.end())) return;
    if (leaf_a != a_.tree.end() && leaf_a->second.index() != leaf_b->second.index()) return;
    add(owner, join_key(owner, kTypeEntry), a, b);
  }

  // 3 and 3.0 are equal leaves, and neither has an entry.
  void find_whole_floats() {
    if (a_.python_types.empty() || b_.python_types.empty()) return;
    for (const auto& [key, leaf] : a_.tree) {
      const auto* a = std::get_if<Value>(&leaf);
      if (a == nullptr || !a->is_number()) continue;
      const auto twin = b_.tree.find(key);
      const auto* b = twin != b_.tree.end() ? std::get_if<Value>(&twin->second) : nullptr;
      if (b != nullptr && plain_type_of(*a) != plain_type_of(*b) && *a == *b &&
          stated_type(a_, key) == nullptr && stated_type(b_, key) == nullptr)
        compare_types(key);
    }
  }

  // Of the keys that both have; the others differ already.
  void compare_orders(const std::string& owner, const std::string& key) {
    if (!a_.python_types.contains(key) || !b_.python_types.contains(key)) return;
    const auto names_in = [&](const Checkpoint& side) {
      Words names;
      for (const Value& name : *std::get<Value>(side.python_types.at(key)).as<Value::List>())
        names.push_back(*name.as<std::string>());
      return names;
    };
    const auto keep_common = [](Words& names, const Words& others) {
      const std::set<std::string> known(others.begin(), others.end());
      std::erase_if(names, [&](const std::string& name) { return !known.contains(name); });
    };
    Words a = names_in(a_);
    Words b = names_in(b_);
    keep_common(a, b);
    keep_common(b, a);
    const auto [first, second] = std::mismatch(a.begin(), a.end(), b.begin(), b.end());
    if (first != a.end() && second != b.end())
      add(owner, key, fmt::format("{} before {}", *first, *second),
          fmt::format("{} before {}", *second, *first));
  }

  void compare_modules(const std::string& dict, const std::string& key) {
    const std::string* a = find_entry(a_.python_types, "", key);
    const std::string* b = find_entry(b_.python_types, "", key);
    if (a != nullptr && b != nullptr) return add(dict, key, *a, *b);
    const Checkpoint& without = a == nullptr ? a_ : b_;
    const std::string prefix = key.substr(0, key.size() - kModuleEntry.size());
    if (stated_type(without, dict) == nullptr ||
        loads_alike_without(a != nullptr ? *a : *b, without.tree, prefix))
      return;
    add(dict, key, a != nullptr ? *a : "none", b != nullptr ? *b : "none");
  }

  const Checkpoint& a_;
  const Checkpoint& b_;
  bool any_dtype_;
  std::vector<TypeChange> changes_;
};

}  // namespace

std::vector<TypeChange> type_changes(const Checkpoint& a, const Checkpoint& b, bool any_dtype) {
  return Finder(a, b, any_dtype).run();
}

}  // namespace ckptcheck
