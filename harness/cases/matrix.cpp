#include "harness/cases/matrix.h"

#include <set>

#include "harness/launch/command.h"

namespace ckptcheck {
namespace {

class Substitution {
 public:
  explicit Substitution(const Value& choice) : choice_(choice) {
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
    for (const std::string& name : placeholders_in(text)) used_.insert(name);
    return fill(text, texts_);
  }

  const Value& choice_;
  Placeholders texts_;
  std::set<std::string> used_;
};

std::vector<Value> combinations(const Node& matrix) {
  std::vector<Value> all{Value(Value::Table{})};
  for (const Node& axis : matrix.fields()) {
    const std::vector<Node> values = axis.items();
    if (values.empty()) axis.fail("is empty, so there would be no case");
    if (values.size() * all.size() > kMostVariants)
      axis.fail(fmt::format("the matrix has more than {} cases", kMostVariants));
    std::set<std::string> seen;
    for (const Node& value : values) {
      if (!seen.insert(plain_text(value.value())).second) value.fail("is listed twice");
    }
    std::vector<Value> longer;
    for (const Value& start : all) {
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

std::vector<Variant> expand_matrix(const Node& root, const Axes& axes) {
  const auto matrix = root.find("matrix");
  if (!matrix || matrix->fields().empty()) return {{"", root.value()}};
  std::vector<Variant> variants;
  Value table = Value::Table{{"matrix", matrix->value()}};
  for (Field& axis : *table["matrix"].as<Value::Table>()) {
    const int line = axis.value.line;
    if (axes.contains(axis.key)) axis.value = Value::list_of(axes.at(axis.key));
    axis.value.line = line;
  }
  for (const Value& choice : combinations(Node(table, root.place().file).at("matrix"))) {
    Value document = root.value();
    std::erase_if(*document.as<Value::Table>(), [](const Field& field) { return field.key == "matrix"; });
    Substitution substitution(choice);
    for (Field& field : *document.as<Value::Table>()) {
      if (field.key != "title") substitution.apply(field.value);
    }
    Words parts;
    for (const Node& axis : matrix->fields()) {
      if (!substitution.used(axis.key()))
        axis.fail(fmt::format("no run or expectation uses \"{{{}}}\"", axis.key()));
      parts.push_back(fmt::format("{}={}", axis.key(), plain_text(*choice.find(axis.key()))));
    }
    if (document.find("title") != nullptr) substitution.apply(document["title"]);
    std::string suffix = "@" + join(parts, ",");
    std::erase(suffix, ' ');
    variants.push_back({suffix, std::move(document)});
  }
  return variants;
}

}  // namespace ckptcheck
