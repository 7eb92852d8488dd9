#include <algorithm>

#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"
#include "harness/formats/manifest.h"
#include "harness/tree/glob.h"

namespace ckptcheck::expect {
namespace {

void select_keys(Tree& a, Tree& b, const Words& only, const Words& ignore) {
  Words keys = keys_of(a);
  for (const auto& [key, leaf] : b) keys.push_back(key);
  for (const Words* globs : {&only, &ignore}) {
    for (const std::string& glob : *globs) {
      if (std::any_of(keys.begin(), keys.end(),
                      [&](const std::string& key) { return glob_matches(glob, key); }))
        continue;
      throw Error("the glob \"{}\" selects nothing; the keys are {}", glob, join_some(keys, 5));
    }
  }
  for (Tree* tree : {&a, &b}) {
    std::erase_if(*tree, [&](const auto& entry) {
      return (!only.empty() && !any_glob_matches(only, entry.first)) || any_glob_matches(ignore, entry.first);
    });
  }
  if (a.empty() && b.empty()) throw Error("every key is ignored, so nothing is compared");
}

}  // namespace

// Also `same_keys_as`, which leaves the values out.
Check same_as(const Node& table, Scope& scope) {
  const bool keys_only = table.find("same_keys_as").has_value();
  return [keys_only, views = scope.views(table, keys_only ? "same_keys_as" : "same_as"),
          only = table.texts_at("only"), ignore = table.texts_at("ignore"),
          tolerance = read_tolerance(table)](Evidence& evidence, Verdict& verdict) {
    const auto& [view, other] = views;
    Tree actual = evidence.tree(view);
    Tree expected = evidence.filled_tree(other);
    select_keys(actual, expected, only, ignore);
    if (keys_only) require_visible_keys(actual, view);
    Differences differences =
        keys_only ? compare_keys(actual, expected) : compare(actual, expected, tolerance);
    if (differences.empty()) return;
    // A checksum differs only because something else does.
    std::stable_partition(differences.begin(), differences.end(),
                          [](const Difference& each) { return !each.key.starts_with(kManifestFile); });
    verdict.findings.push_back(difference_finding(
        keys_only ? "keys_differ" : "trees_differ",
        fmt::format("{} differs from {}: {}.", view.text, other.text, summarise(differences)), differences,
        view));
  };
}

}  // namespace ckptcheck::expect
