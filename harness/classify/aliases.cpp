#include "harness/classify/aliases.h"

#include <algorithm>

#include "harness/compare/explain.h"
#include "harness/tree/layout.h"

namespace ckptcheck {
namespace {

// Sets of keys, each named by one of its members.
class Families {
 public:
  std::string head_of(std::string key) const {
    while (parents_.contains(key)) key = parents_.at(key);
    return key;
  }

  void unite(const std::string& a, const std::string& b) {
    if (head_of(a) != head_of(b)) parents_[head_of(b)] = head_of(a);
  }

  std::map<std::string, Words> all() const {
    std::map<std::string, Words> families;
    for (const auto& [key, parent] : parents_) {
      Words& members = families[head_of(key)];
      if (members.empty()) members.push_back(head_of(key));
      members.push_back(key);
    }
    return families;
  }

 private:
  std::map<std::string, std::string> parents_;
};

// A format that does not record sharing can only show that the values are equal.
std::optional<std::string> why_not_one(const Tensor& a, const Tensor& b) {
  if (a.is_tied_to(b)) return std::nullopt;
  if (a.storage.id != 0 && b.storage.id != 0) return "they have separate storage in the target";
  return !a.has_values || !b.has_values || same_bits(a, b)
             ? std::nullopt
             : std::optional("their values differ in the target");
}

// A fresh model's norms are all ones and its biases all zeros, whether or not they are tied.
bool shows_nothing(const Tensor& a, const Tensor& b) {
  if (a.is_tied_to(b) || is_packed(a.dtype)) return false;
  if (!a.has_values || !b.has_values || a.elements() == 0) return true;
  return same_bits(a, strided(a.read, a.dtype, a.shape, Shape(a.shape.size(), 0), 0));
}

}  // namespace

Aliases find_aliases(const std::map<std::string, std::string>& declared, const Tree& target,
                     const Tree& offered) {
  Aliases aliases;
  Families families;
  for (const Words& group : tied_groups(target)) {
    for (const std::string& key : group) families.unite(group.front(), key);
  }
  Words keys, causes, unproven;
  for (const auto& [key, other] : declared) {
    const Tensor* a = find_tensor(target, key);
    const Tensor* b = find_tensor(target, other);
    const Tensor* given = find_tensor(offered, key);
    const Tensor* twin = find_tensor(offered, other);
    std::optional<std::string> cause;
    if (a != nullptr && b != nullptr) {
      cause = key == other ? "it is the same key" : why_not_one(*a, *b);
      if (!cause) families.unite(other, key);
      if (!cause && shows_nothing(*a, *b)) unproven.push_back(key);
    } else if (given != nullptr && twin != nullptr && (a != nullptr || b != nullptr)) {
      if (!same_bits(*given, *twin)) cause = "their values differ in the source";
      if (!cause) aliases.spare.insert(a == nullptr ? key : other);
    } else if (a != nullptr) {
      cause = fmt::format("the target has no {}", other);
    } else {
      aliases.unused.push_back(key);
    }
    if (!cause) continue;
    keys.push_back(key);
    causes.push_back(fmt::format("{} is not an alias of {}: {}.", key, other, *cause));
  }
  for (const auto& [head, members] : families.all()) {
    const auto loaded = std::find_if(members.begin(), members.end(),
                                     [&](const std::string& key) { return offered.contains(key); });
    for (const std::string& key : loaded != members.end() ? members : Words{}) {
      if (!offered.contains(key)) {
        aliases.filled[key] = *loaded;
      } else if (key != *loaded && !find_tensor(offered, key)->is_tied_to(*find_tensor(offered, *loaded)) &&
                 !same_bits(*find_tensor(offered, key), *find_tensor(offered, *loaded))) {
        aliases.overwritten.emplace_back(*loaded, key);
      }
    }
  }
  if (!keys.empty()) {
    aliases.findings.push_back(
        {.code = "false_alias",
         .message = join(causes, " "),
         .why = "Loading one of them does not fill the other.",
         .remedy = "Tie them in the model, or remove the alias and fill both with a `copy` transform.",
         .facts = Value::Table{{"aliases", Value::list_of(keys)}},
         .key = keys.front(),
         .component = Component::kKeys});
  }
  if (!unproven.empty()) {
    aliases.findings.push_back(
        {.status = Status::kInconclusive,
         .code = "unproven_alias",
         .message = fmt::format("The target cannot show that {} is an alias.", join_some(unproven)),
         .why = "It does not record sharing, and constant or absent values are alike whether or not they are "
                "tied.",
         .remedy = "Give a target that torch.save wrote with its values, or one that has been trained.",
         .facts = Value::Table{{"aliases", Value::list_of(unproven)}},
         .key = unproven.front(),
         .component = Component::kKeys});
  }
  return aliases;
}

}  // namespace ckptcheck
