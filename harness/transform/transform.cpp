#include "harness/transform/transform.h"

#include <algorithm>

namespace ckptcheck {
namespace {

bool matches(const std::vector<Pattern>& patterns, std::string_view scope, std::string_view key) {
  if (!key.starts_with(scope)) return false;
  key.remove_prefix(scope.size());
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const Pattern& pattern) { return pattern.found_in(key); });
}

std::vector<Pattern> read_patterns(const Node& node) {
  if (node.value().as<Value::List>() == nullptr) return {Pattern(node)};
  std::vector<Pattern> patterns;
  for (const Node& item : node.items()) patterns.emplace_back(item);
  if (patterns.empty()) node.fail("needs at least one pattern");
  return patterns;
}

}  // namespace

bool Transform::matches_source(std::string_view key) const { return matches(sources, scope, key); }
bool Transform::matches_target(std::string_view key) const { return matches(targets, scope, key); }

std::optional<std::string> Transform::why_irreversible() const {
  if (declared_irreversible) return "it is declared with `reversible = false`";
  for (const Operation& operation : operations) {
    if (operation.why_irreversible) return operation.why_irreversible;
  }
  if (operations.empty() && sources.size() > targets.size()) {
    return "it renames several sources to one target, so a reverse could not tell which name to give back";
  }
  return std::nullopt;
}

Transform read_transform(const Node& table) {
  table.allow({"name", "scope", "source", "target", "operations", "reversible"});
  Transform transform{.sources = read_patterns(table.at("source")),
                      .targets = read_patterns(table.at("target"))};
  const auto name = table.find("name");
  transform.name =
      name ? name->text()
           : fmt::format("{} -> {}", join(table.texts_at("source")), join(table.texts_at("target")));
  if (const auto scope = table.find("scope")) transform.scope = scope->text();
  if (!transform.scope.empty() && !transform.scope.ends_with('.') && !transform.scope.ends_with('/'))
    transform.scope += '.';
  for (const Node& operation : table.items_at("operations"))
    transform.operations.push_back(read_operation(operation));
  if (const auto reversible = table.find("reversible"))
    transform.declared_irreversible = !reversible->boolean();
  return transform;
}

}  // namespace ckptcheck
