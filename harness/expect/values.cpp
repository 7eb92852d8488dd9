#include <cmath>

#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"

namespace ckptcheck::expect {
namespace {

// A case cannot write a tensor, so one is compared as its number, or as the flat list of its numbers.
Tree as_values(const Tree& tree) {
  constexpr std::uint64_t kMostElements = 10'000;
  Tree values;
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr || tensor->elements() > kMostElements) {
      values.emplace(key, leaf);
      continue;
    }
    Value::List numbers;
    for (const double number : tensor->numbers()) {
      const bool whole = !is_floating(tensor->dtype) && std::abs(number) < 0x1p53;
      numbers.push_back(whole ? Value(static_cast<std::int64_t>(number)) : Value(number));
    }
    add_value(values, key, tensor->shape.empty() && numbers.size() == 1 ? numbers.front() : Value(numbers));
  }
  return values;
}

}  // namespace

Check values(const Node& table, Scope& scope) {
  const Node stated = table.at("values");
  Words keys;
  for (const Node& field : stated.fields()) keys.push_back(field.key());
  if (keys.empty()) stated.fail("is empty, so it would check nothing");
  return [view = scope.view(table.at("in")), keys, expected = tree_of(stated.value()),
          tolerance = read_tolerance(table)](Evidence& evidence, Verdict& verdict) {
    const Tree tree = evidence.filled_tree(view);
    Tree actual;
    for (const std::string& key : keys) {
      for (const auto& [name, leaf] : as_values(subtree(tree, key)))
        actual.emplace(join_key(key, name), leaf);
    }
    const Differences differences = compare(actual, expected, tolerance);
    if (differences.empty()) return;
    if (view.kind == View::Kind::kTrace && actual.empty()) {
      throw Unproven(unobserved(fmt::format("{} does not show {}.", view.text, join_some(keys))));
    }
    verdict.findings.push_back(difference_finding(
        "wrong_value", fmt::format("In {}, {}.", view.text, summarise(differences)), differences, view));
  };
}

}  // namespace ckptcheck::expect
