#include "harness/report/outline.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

namespace ckptcheck {
namespace {

constexpr std::size_t kMostScalarLines = 8;
constexpr std::size_t kDeepestLevel = 40;

std::string_view word_of(std::string_view part) {
  return part.substr(0, part.size() - (part.ends_with('.') || part.ends_with('/') ? 1 : 0));
}

// Numbers come first, by their values.
struct NaturalOrder {
  bool operator()(std::string_view a, std::string_view b) const {
    const auto rank = [](std::string_view part) {
      const bool numbered = !part.empty() && part[0] >= '0' && part[0] <= '9';
      return std::tuple(!numbered, numbered ? word_of(part).size() : 0, part);
    };
    return rank(a) < rank(b);
  }
};

// A key's parts, each with its separator, lead to its leaf.
struct Branch {
  std::map<std::string_view, Branch, NaturalOrder> children;
  const Tree::value_type* entry = nullptr;
  std::size_t structure = 0;  // equal for branches with the same names, types and shapes
  std::uint64_t bytes = 0;
  std::size_t leaves = 0;
  bool has_tensors = false;
};

// Branches of one structure, shown as one.
struct Fold {
  std::vector<std::string_view> parts;
  std::vector<const Branch*> twins;
};

std::string label_of(const std::vector<std::string_view>& parts) {
  if (parts.size() == 1) return std::string(parts[0]);
  Words ranges;
  for (std::size_t first = 0, last = 0; first < parts.size(); first = ++last) {
    const auto number = [&](std::size_t i) { return std::stoll(std::string(word_of(parts[i]))); };
    while (last + 1 < parts.size() && number(last + 1) == number(last) + 1) ++last;
    ranges.push_back(last > first ? fmt::format("{}..{}", number(first), number(last))
                                  : std::to_string(number(first)));
  }
  if (ranges.size() > 4) ranges = {ranges[0], ranges[1], "...", ranges.back()};
  return fmt::format("{{{}}}{}", join(ranges, ","), parts[0].substr(word_of(parts[0]).size()));
}

class Outliner {
 public:
  Outliner(const std::vector<Words>& shared, const Digests& digests, bool unfolded)
      : digests_(digests), unfolded_(unfolded) {
    for (std::size_t i = 0; i < shared.size(); ++i) {
      for (const std::string& key : shared[i]) storages_.emplace(key, i + 1);
    }
  }

  std::string run(const Tree& tree) {
    Branch root;
    for (const auto& entry : tree) {
      Branch* branch = &root;
      auto parts = split_after(entry.first, "./");
      if (parts.size() > kDeepestLevel) {
        parts[kDeepestLevel - 1] =
            std::string_view(entry.first).substr(parts[kDeepestLevel - 1].data() - entry.first.data());
        parts.resize(kDeepestLevel);
      }
      if (parts.empty() || word_of(parts.back()).size() + 1 == parts.back().size()) parts.emplace_back();
      for (const std::string_view part : parts) branch = &branch->children[part];
      branch->entry = &entry;
    }
    measure(root);
    add_children({&root}, 0);
    std::size_t width = 0;
    constexpr std::size_t kWidestName = 56;
    for (const auto& [name, rest] : lines_)
      width = std::max(width, std::min(kWidestName, code_points(name).size()));
    std::string text;
    for (const auto& [name, rest] : lines_)
      text += rest.empty() ? name + "\n" : fmt::format("{:<{}}  {}\n", name, width, rest);
    return text;
  }

 private:
  void measure(Branch& branch) const {
    std::string structure;
    if (branch.entry != nullptr) {
      const auto* tensor = std::get_if<Tensor>(&branch.entry->second);
      branch.leaves = 1;
      branch.has_tensors = tensor != nullptr;
      branch.bytes = tensor != nullptr ? tensor->byte_size() : 0;
      structure = tensor != nullptr
                      ? tensor->show() + (storages_.contains(branch.entry->first) ? " shared" : "")
                      : std::string(std::get<Value>(branch.entry->second).kind());
    }
    for (auto& [part, child] : branch.children) {
      measure(child);
      structure += fmt::format("{}={};", part, child.structure);
      branch.bytes += child.bytes;
      branch.leaves += child.leaves;
      branch.has_tensors = branch.has_tensors || child.has_tensors;
    }
    branch.structure = std::hash<std::string>{}(structure);
  }

  std::vector<Fold> folds_of(const std::vector<const Branch*>& twins) const {
    std::vector<Fold> folds;
    std::map<std::pair<std::size_t, std::string_view>, std::size_t> by_structure;
    for (const auto& [part, child] : twins[0]->children) {
      const bool numbered = !unfolded_ && is_digits(word_of(part)) && word_of(part).size() < 18;
      const std::size_t at =
          numbered ? by_structure
                         .emplace(std::pair(child.structure, part.substr(word_of(part).size())), folds.size())
                         .first->second
                   : folds.size();
      if (at == folds.size()) folds.emplace_back();
      folds[at].parts.push_back(part);
      for (const Branch* twin : twins) folds[at].twins.push_back(&twin->children.at(part));
    }
    return folds;
  }

  void add_children(const std::vector<const Branch*>& twins, std::size_t depth) {
    std::size_t scalar_lines = 0, hidden = 0;
    for (Fold& fold : folds_of(twins)) {
      if (!unfolded_ && !fold.twins[0]->has_tensors &&
          ++scalar_lines > (depth == 0 ? 3 : 1) * kMostScalarLines) {
        hidden += fold.twins[0]->leaves * fold.twins.size();
        continue;
      }
      std::string label = label_of(fold.parts);
      while (fold.twins[0]->entry == nullptr) {
        std::vector<Fold> inner = folds_of(fold.twins);
        if (inner.size() > 1) break;
        fold = std::move(inner[0]);
        label += label_of(fold.parts);
      }
      const std::string name = std::string(2 * depth, ' ') + (label.empty() ? "(itself)" : printable(label));
      lines_.emplace_back(name,
                          fold.twins[0]->entry != nullptr ? leaf_text(fold.twins) : branch_text(fold.twins));
      if (fold.twins[0]->entry == nullptr) add_children(fold.twins, depth + 1);
    }
    if (hidden > 0)
      lines_.emplace_back(fmt::format("{}... {}", std::string(2 * depth, ' '),
                                      counted(static_cast<long long>(hidden), "more value")),
                          "");
  }

  static std::string size_text(const std::vector<const Branch*>& twins) {
    return fmt::format("{:>10}{}", show_bytes(twins[0]->bytes),
                       twins.size() > 1 ? fmt::format(" x {}", twins.size()) : "");
  }

  static std::string branch_text(const std::vector<const Branch*>& twins) {
    return twins[0]->has_tensors ? fmt::format("{:<22}{}", "", size_text(twins)) : "";
  }

  std::string leaf_text(const std::vector<const Branch*>& twins) const {
    const auto& [key, leaf] = *twins[0]->entry;
    if (const auto* tensor = std::get_if<Tensor>(&leaf)) {
      std::string text = fmt::format("{:<22}{}", tensor->opaque ? "bytes" : tensor->show(), size_text(twins));
      if (!tensor->has_values) text += "  meta, no values";
      if (const auto storage = storages_.find(key); storage != storages_.end())
        text += twins.size() > 1 ? "  shared" : fmt::format("  shared #{}", storage->second);
      if (const auto digest = digests_.find(key); digest != digests_.end())
        text += "  " + digest->second.bytes;
      return text;
    }
    const auto text_of = [&](const Branch* twin) {
      return printable(shortened(show(twin->entry->second), unfolded_ ? 4096 : 60));
    };
    const bool alike = std::all_of(twins.begin(), twins.end(), [&](const Branch* twin) {
      return std::get<Value>(twin->entry->second) == std::get<Value>(twins[0]->entry->second);
    });
    if (alike) return text_of(twins[0]);
    if (twins.size() > 4) return fmt::format("{}, ..., {}", text_of(twins[0]), text_of(twins.back()));
    Words texts;
    std::transform(twins.begin(), twins.end(), std::back_inserter(texts), text_of);
    return join(texts);
  }

  const Digests& digests_;
  bool unfolded_;
  std::unordered_map<std::string_view, std::size_t> storages_;
  std::vector<std::pair<std::string, std::string>> lines_;
};

}  // namespace

std::string outline_of(const Tree& tree, const std::vector<Words>& shared, const Digests& digests,
                       bool unfolded) {
  return Outliner(shared, digests, unfolded).run(tree);
}

}  // namespace ckptcheck
