#include "harness/compare/explain.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "harness/compare/renames.h"

namespace ckptcheck {
namespace {

using Kind = Difference::Kind;

// Equal for equal tensors, and seldom for others.
std::string fingerprint(const Tensor& tensor) {
  std::vector<std::byte> start;
  tensor.read_elements(0, std::min<std::uint64_t>(tensor.elements(), kLargestBlock), start);
  return fmt::format(
      "{} {}", tensor.show(),
      std::hash<std::string_view>{}({reinterpret_cast<const char*>(start.data()), start.size()}));
}

bool same_leaf(const Leaf& a, const Leaf& b) {
  if (a.index() != b.index()) return false;
  const auto* tensor = std::get_if<Tensor>(&a);
  return tensor != nullptr ? same_bits(*tensor, std::get<Tensor>(b))
                           : std::get<Value>(a) == std::get<Value>(b);
}

// The elements of each key; nothing for a scalar.
std::vector<std::optional<std::uint64_t>> sizes_of(const Words& keys, const Tree& tree) {
  std::vector<std::optional<std::uint64_t>> sizes;
  sizes.reserve(keys.size());
  for (const std::string& key : keys) {
    const Tensor* tensor = find_tensor(tree, key);
    sizes.push_back(tensor != nullptr ? std::optional(tensor->elements()) : std::nullopt);
  }
  return sizes;
}

std::string place_of(const Rename& rename) {
  if (rename.from.empty()) return fmt::format("under the prefix `{}` in B", rename.to);
  if (rename.to.empty()) return fmt::format("under the prefix `{}` in A", rename.from);
  return fmt::format("under `{}` in A and `{}` in B", rename.from, rename.to);
}

class Explainer {
 public:
  Explainer(Differences& differences, const Tree& actual, const Tree& expected)
      : actual_(actual), expected_(expected) {
    for (Difference& each : differences) by_key_.emplace_hint(by_key_.end(), each.key, &each);
  }

  std::vector<Explanation> run() {
    find_renames();
    find_copies();
    find_ties(expected_, actual_, true);
    find_ties(actual_, expected_, false);
    for (const std::string& key : open({Kind::kShape, Kind::kDtype, Kind::kValues}, true)) {
      if (const auto found = relation_of(*find_tensor(actual_, key), *find_tensor(expected_, key)))
        note(found->code, found->text, {key});
    }
    std::stable_sort(found_.begin(), found_.end(), [](const Explanation& a, const Explanation& b) {
      return a.keys.size() > b.keys.size();
    });
    return std::move(found_);
  }

 private:
  // The keys of some kinds of difference that have no explanation yet.
  Words open(std::initializer_list<Kind> kinds, bool tensors_only) const {
    Words keys;
    for (const auto& [key, difference] : by_key_) {
      if (difference->explanation.empty() &&
          std::find(kinds.begin(), kinds.end(), difference->kind) != kinds.end() &&
          (!tensors_only ||
           find_tensor(difference->kind == Kind::kExtra ? actual_ : expected_, key) != nullptr))
        keys.emplace_back(key);
    }
    return keys;
  }

  void note(const std::string& code, const std::string& text, const Words& keys) {
    const auto [slot, fresh] = slots_.emplace(text, found_.size());
    if (fresh) found_.push_back({code, text});
    for (const std::string& key : keys) {
      found_[slot->second].keys.push_back(key);
      annotate(key, text);
    }
  }

  void annotate(const std::string& key, const std::string& text) {
    const auto found = by_key_.find(key);
    if (found != by_key_.end() && found->second->explanation.empty()) found->second->explanation = text;
  }

  void find_renames() {
    const Words missing = open({Kind::kMissing}, false);
    const Words extra = open({Kind::kExtra}, false);
    const auto wanted = sizes_of(missing, expected_);
    const auto offered = sizes_of(extra, actual_);
    const auto fits = [&](std::size_t i, std::size_t j) { return wanted[i] == offered[j]; };
    for (const Rename& rename : guess_renames(missing, extra, fits)) {
      // Many keys that move together are evidence by themselves; one alone needs its values to agree.
      const bool moved_together =
          rename.pairs.size() > 1 && (rename.from.empty() || rename.to.empty() || rename.at_start);
      for (const auto& [i, j] : rename.pairs) {
        const bool same = same_leaf(expected_.at(missing[i]), actual_.at(extra[j]));
        const Tensor* tensor = find_tensor(expected_, missing[i]);
        const auto relation =
            same || tensor == nullptr ? std::nullopt : relation_of(*find_tensor(actual_, extra[j]), *tensor);
        if (!moved_together && (tensor == nullptr || (!same && (!relation || relation->code == "zeroed"))))
          continue;
        const std::string text = same       ? "same values " + place_of(rename)
                                 : relation ? fmt::format("{}, {}", relation->text, place_of(rename))
                                            : "same keys, but other values, " + place_of(rename);
        note(same ? "renamed" : "renamed_and_changed", text, {missing[i]});
        annotate(extra[j], text);
      }
    }
  }

  // Values of A that B has under another key.
  void find_copies() {
    constexpr std::size_t kMostTries = 4;
    const Words wanted = open({Kind::kMissing, Kind::kShape, Kind::kValues}, true);
    const Words offered = open({Kind::kExtra, Kind::kShape, Kind::kValues}, true);
    if (wanted.empty() || offered.empty()) return;
    std::unordered_map<std::string, Words> likely;
    for (const std::string& key : offered) likely[fingerprint(*find_tensor(actual_, key))].push_back(key);
    for (const std::string& key : wanted) {
      const Tensor& tensor = *find_tensor(expected_, key);
      const auto found = likely.find(fingerprint(tensor));
      // Values that many keys have, such as zeros, say nothing about where they came from.
      if (found == likely.end() || found->second.size() > kMostTries || tensor.elements() == 0 ||
          !by_key_.at(key)->explanation.empty())
        continue;
      for (const std::string& other : found->second) {
        if (other != key && same_bits(tensor, *find_tensor(actual_, other)) && note_copy(key, other)) break;
      }
    }
  }

  bool note_copy(const std::string& key, const std::string& other) {
    const Tensor* here = find_tensor(actual_, key);
    const Tensor* there = find_tensor(expected_, other);
    if (here != nullptr && there != nullptr && same_bits(*here, *there)) {
      note("swapped", fmt::format("these two keys are swapped: `{}` and `{}`", key, other), {key, other});
      return true;
    }
    if (find_tensor(expected_, key)->elements() == 1 ||
        (there != nullptr && there->is_tied_to(*find_tensor(expected_, key))))
      return false;
    const std::string text = fmt::format("B has the values of `{}` under `{}`", key, other);
    note("moved", text, {key});
    if (there == nullptr) annotate(other, text);
    return true;
  }

  void find_ties(const Tree& tied, const Tree& other, bool in_a) {
    for (const Words& group : tied_groups(tied)) {
      const auto kept = std::find_if(group.begin(), group.end(), [&](const std::string& key) {
        return find_tensor(other, key) != nullptr;
      });
      if (kept == group.end()) continue;
      for (const std::string& key : group) {
        const Tensor* twin = find_tensor(other, key);
        if (twin == nullptr) {
          note("stored_once",
               fmt::format("tied to `{}` in {}, and {} stores only that", *kept, in_a ? "A" : "B",
                           in_a ? "B" : "A"),
               {key});
        } else if (key != *kept && (by_key_.contains(key) || by_key_.contains(*kept)) &&
                   are_apart(*twin, *find_tensor(other, *kept))) {
          note(in_a ? "untied" : "tied",
               fmt::format("{} tied: `{}` and `{}` are one tensor in {} only", in_a ? "no longer" : "newly",
                           *kept, key, in_a ? "A" : "B"),
               {*kept, key});
        }
      }
    }
  }

  static bool are_apart(const Tensor& a, const Tensor& b) {
    return !a.is_tied_to(b) && (a.storage.id != 0 || !same_bits(a, b));
  }

  const Tree& actual_;
  const Tree& expected_;
  std::map<std::string_view, Difference*> by_key_;
  std::vector<Explanation> found_;
  std::unordered_map<std::string, std::size_t> slots_;
};

}  // namespace

std::vector<Explanation> explain(Differences& differences, const Tree& actual, const Tree& expected) {
  return differences.empty() ? std::vector<Explanation>{} : Explainer(differences, actual, expected).run();
}

std::vector<Words> tied_groups(const Tree& tree) {
  std::unordered_map<std::uint64_t, std::size_t> users;
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor != nullptr && tensor->storage.id != 0) ++users[tensor->storage.id];
  }
  std::map<std::pair<Storage, std::string>, Words> views;
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor != nullptr && tensor->storage.id != 0 && tensor->elements() > 0 &&
        users.at(tensor->storage.id) > 1)
      views[{tensor->storage, tensor->show()}].push_back(key);
  }
  std::vector<Words> groups;
  for (auto& [view, keys] : views) {
    if (keys.size() > 1) groups.push_back(std::move(keys));
  }
  return groups;
}

std::vector<std::pair<std::string, std::string>> lost_ties(const Tree& tied, const Tree& apart) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (Words& group : tied_groups(tied)) {
    std::erase_if(group, [&](const std::string& key) {
      return find_tensor(apart, key) == nullptr || find_tensor(apart, key)->storage.id == 0;
    });
    for (const std::string& key : group) {
      if (!find_tensor(apart, key)->is_tied_to(*find_tensor(apart, group.front())))
        pairs.emplace_back(group.front(), key);
    }
  }
  return pairs;
}

}  // namespace ckptcheck
