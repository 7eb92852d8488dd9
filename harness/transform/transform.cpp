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

std::vector<Pattern> read_patterns(const Node& node, bool is_target) {
  if (node.value().as<Value::List>() == nullptr) return {Pattern(node, is_target)};
  std::vector<Pattern> patterns;
  for (const Node& item : node.items()) patterns.emplace_back(item, is_target);
  if (patterns.empty()) node.fail("needs at least one pattern");
  return patterns;
}

}  // namespace

bool Transform::matches_source(std::string_view key) const { return matches(sources, scope, key); }
bool Transform::matches_target(std::string_view key) const { return matches(targets, scope, key); }

std::optional<std::string> Transform::why_names_do_not_reverse() const {
  if (declared_irreversible) return "it is declared with `reversible = false`";
  if (operations.empty() && sources.size() > targets.size()) {
    return "it renames several sources to one target, so a reverse could not tell which name to give back";
  }
  return std::nullopt;
}

std::optional<std::string> Transform::why_irreversible() const {
  if (auto cause = why_names_do_not_reverse()) return cause;
  for (const Operation& operation : operations) {
    if (operation.why_irreversible) return operation.why_irreversible;
  }
  return std::nullopt;
}

Transform read_transform(const Node& table) {
  table.allow(
      {"name", "scope", "source", "target", "source_prefix", "target_prefix", "operations", "reversible"});
  const Node source = table.choose({"source", "source_prefix"});
  const bool by_prefix = source.key() == "source_prefix";
  const Node target = table.choose({"target", "target_prefix"});
  if (by_prefix != (target.key() == "target_prefix"))
    target.fail("`source` goes with `target`, and `source_prefix` with `target_prefix`");
  const auto patterns = [&](const Node& node, bool is_target) {
    const Value anchored = by_prefix ? "^" + Pattern::escaped(node.text()) : "";
    return read_patterns(by_prefix ? Node(anchored, node.place().file, node.place().line) : node, is_target);
  };
  Transform transform{
      .place = table.place(), .sources = patterns(source, false), .targets = patterns(target, true)};
  const auto name = table.find("name");
  transform.name = name ? name->text()
                        : fmt::format("{0}{2} -> {1}{2}", join(source.texts()), join(target.texts()),
                                      by_prefix ? "*" : "");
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
