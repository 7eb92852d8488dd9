#include "harness/case/matrix.h"

#include <set>

#include "harness/launch/command.h"

namespace ckptcheck {
namespace {

constexpr std::size_t kMostAxes = 64;

// The text of a value, and a fixed amount for each value in it.
std::uint64_t weight_of(const Value& value) {
  std::uint64_t weight = 64;
  if (const auto* text = value.as<std::string>()) weight += text->size();
  if (const auto* list = value.as<Value::List>()) {
    for (const Value& item : *list) weight += weight_of(item);
  } else if (const auto* table = value.as<Value::Table>()) {
    for (const Field& field : *table) weight += field.key.size() + weight_of(field.value);
  }
  return weight;
}

// Variants, placeholders and [every_run] each multiply what the file says, so each copy is paid for before it
// is made.
class Allowance {
 public:
  explicit Allowance(const Node& root) : root_(root) {}

  void spend(std::uint64_t weight) {
    constexpr std::uint64_t kMost = std::uint64_t{128} << 20U;
    spent_ += weight;
    if (spent_ <= kMost) return;
    throw PlacedError(root_.find("matrix").value_or(root_).place(),
                      fmt::format("with its matrix and [every_run] written out, the file would exceed {}; "
                                  "split it, or move large values into [files]",
                                  show_bytes(kMost)));
  }

  void spend_on_runs(const Value& document) {
    const Value* shared = document.find("every_run");
    const Value* runs = document.find("runs");
    if (shared != nullptr && runs != nullptr && runs->as<Value::Table>() != nullptr)
      spend(weight_of(*shared) * runs->as<Value::Table>()->size());
  }

 private:
  const Node& root_;
  std::uint64_t spent_ = 0;
};

class Substitution {
 public:
  Substitution(const Value& choice, Allowance& allowance) : choice_(choice), allowance_(allowance) {
    for (const Field& field : *choice.as<Value::Table>()) texts_[field.key] = plain_text(field.value);
  }

  void apply(Value& value) {
    if (const auto* text = value.as<std::string>()) {
      const int line = value.line;
      const Words names = placeholders_in(*text);
      const Value* whole =
          names.size() == 1 && text->size() == names[0].size() + 2 ? choice_.find(names[0]) : nullptr;
      const std::string filled = fill_text(*text);
      value = whole != nullptr ? *whole : Value(filled);
      value.line = line;
    } else if (auto* list = value.as<Value::List>()) {
      for (Value& item : *list) apply(item);
    } else if (auto* table = value.as<Value::Table>()) {
      for (Field& field : *table) {
        field.key = fill_text(field.key);
        apply(field.value);
      }
    }
  }

  bool used(const std::string& name) const { return used_.contains(name); }

 private:
  std::string fill_text(const std::string& text) {
    for (const std::string& name : placeholders_in(text)) {
      if (const Value* value = choice_.find(name)) allowance_.spend(weight_of(*value));
      used_.insert(name);
    }
    return fill(text, texts_);
  }

  const Value& choice_;
  Allowance& allowance_;
  Placeholders texts_;
  std::set<std::string> used_;
};

std::size_t count_variants(const Node& matrix) {
  const std::vector<Node> axes = matrix.fields();
  if (axes.size() > kMostAxes) matrix.fail(fmt::format("has more than {} axes", kMostAxes));
  std::size_t count = 1;
  for (const Node& axis : axes) {
    count *= axis.items().size();
    if (count == 0) axis.fail("is empty, so there would be no case");
    if (count > kMostVariants) axis.fail(fmt::format("the matrix has more than {} cases", kMostVariants));
  }
  return count;
}

std::vector<Value> combinations(const Node& matrix, Allowance& allowance) {
  std::vector<Value> all{Value(Value::Table{})};
  for (const Node& axis : matrix.fields()) {
    const std::vector<Node> values = axis.items();
    std::set<std::string> seen;
    for (const Node& value : values) {
      if (!seen.insert(plain_text(value.value())).second) value.fail("is listed twice");
    }
    std::vector<Value> longer;
    for (const Value& start : all) {
      allowance.spend(values.size() * weight_of(start) + weight_of(axis.value()));
      for (const Node& value : values) longer.emplace_back(start)[axis.key()] = value.value();
    }
    all = std::move(longer);
  }
  return all;
}

}  // namespace

std::string plain_text(const Value& value) {
  return value.as<std::string>() != nullptr ? *value.as<std::string>() : value.show();
}

std::string suffix_of(const Value::Table& choice) {
  Words parts;
  for (const Field& axis : choice) parts.push_back(fmt::format("{}={}", axis.key, plain_text(axis.value)));
  std::string suffix = parts.empty() ? "" : "@" + join(parts, ",");
  std::erase(suffix, ' ');
  return suffix;
}

std::vector<Variant> expand_matrix(const Node& root, const Axes& axes) {
  const auto matrix = root.find("matrix");
  Allowance allowance(root);
  if (!matrix || matrix->fields().empty()) {
    allowance.spend_on_runs(root.value());
    return {{"", root.value()}};
  }
  std::vector<Variant> variants;
  Value table = Value::Table{{"matrix", matrix->value()}};
  for (Field& axis : *table["matrix"].as<Value::Table>()) {
    const int line = axis.value.line;
    if (axes.contains(axis.key)) axis.value = Value::list_of(axes.at(axis.key));
    axis.value.line = line;
  }
  const Node chosen = Node(table, root.place().file).at("matrix");
  Value pattern = root.value();
  std::erase_if(*pattern.as<Value::Table>(), [](const Field& field) { return field.key == "matrix"; });
  allowance.spend(count_variants(chosen) * weight_of(pattern));
  for (const Value& choice : combinations(chosen, allowance)) {
    Value document = pattern;
    Substitution substitution(choice, allowance);
    for (Field& field : *document.as<Value::Table>()) {
      if (field.key != "title") substitution.apply(field.value);
    }
    allowance.spend_on_runs(document);
    const Value::Table& values = *choice.as<Value::Table>();
    for (const Field& axis : values) {
      if (!substitution.used(axis.key))
        matrix->at(axis.key).fail(fmt::format("no run or expectation uses \"{{{}}}\"", axis.key));
    }
    if (document.find("title") != nullptr) substitution.apply(document["title"]);
    variants.push_back({suffix_of(values), std::move(document), values});
  }
  return variants;
}

}  // namespace ckptcheck
