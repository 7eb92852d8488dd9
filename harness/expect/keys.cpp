#include <algorithm>

#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"
#include "harness/tree/glob.h"

namespace ckptcheck::expect {
namespace {

Words read_globs(const Node& node) {
  Words globs = node.texts();
  if (globs.empty() || contains(globs, "")) node.fail("is empty, so it would check nothing");
  return globs;
}

// A trace leaves out what was not observed, so a glob's literal branch must be there for its absence to
// count.
void require_observed(const Tree& trace, const View& view, const Words& globs) {
  for (const std::string& glob : globs) {
    const std::size_t slash = glob.rfind('/', glob.find_first_of("*?["));
    if (slash == std::string::npos || !subtree(trace, glob.substr(0, slash)).empty()) continue;
    throw Unproven(unobserved(fmt::format("{} does not show {}.", view.text, glob.substr(0, slash))));
  }
}

}  // namespace

Check has_keys(const Node& table, Scope& scope) {
  return [view = scope.view(table.at("in")), globs = read_globs(table.at("has_keys"))](Evidence& evidence,
                                                                                       Verdict& verdict) {
    const Tree tree = evidence.filled_tree(view);
    Differences absent;
    for (const std::string& glob : globs) {
      if (std::any_of(tree.begin(), tree.end(),
                      [&](const auto& entry) { return glob_matches(glob, entry.first); }))
        continue;
      absent.push_back({Difference::Kind::kMissing, glob, "matches no key"});
    }
    if (absent.empty()) return;
    require_visible_keys(tree, view);
    verdict.findings.push_back(difference_finding(
        "key_absent", fmt::format("In {}, {}.", view.text, summarise(absent)), absent, view));
  };
}

Check no_keys(const Node& table, Scope& scope) {
  return [view = scope.view(table.at("in")), globs = read_globs(table.at("no_keys"))](Evidence& evidence,
                                                                                      Verdict& verdict) {
    const Tree tree = evidence.filled_tree(view);
    Differences present;
    for (const auto& [key, leaf] : tree) {
      if (any_glob_matches(globs, key))
        present.push_back({Difference::Kind::kExtra, key, "matches " + join(globs, " or ")});
    }
    if (present.empty()) {
      if (view.kind == View::Kind::kTrace) require_observed(tree, view, globs);
      return require_visible_keys(tree, view);
    }
    verdict.findings.push_back(difference_finding(
        "key_present", fmt::format("In {}, {}.", view.text, summarise(present)), present, view));
  };
}

Check no_values(const Node& table, Scope& scope) {
  return [view = scope.view(table.at("in")), globs = read_globs(table.at("no_values"))](Evidence& evidence,
                                                                                        Verdict& verdict) {
    const Tree tree = evidence.filled_tree(view);
    Differences present;
    for (const auto& [key, leaf] : tree) {
      const auto* value = std::get_if<Value>(&leaf);
      const auto* text = value != nullptr ? value->as<std::string>() : nullptr;
      if (text != nullptr && any_glob_matches(globs, *text))
        present.push_back({Difference::Kind::kValues, key, "is " + value->show()});
    }
    if (present.empty()) return require_visible_keys(tree, view);
    Finding& finding = verdict.findings.emplace_back(difference_finding(
        "value_present", fmt::format("In {}, {}.", view.text, summarise(present)), present, view));
    finding.why = "The case states that a correct trainer never writes this.";
    finding.remedy =
        "Find where the text comes from. If it is a wrapper's class, unwrap the model before it is "
        "described.";
  };
}

}  // namespace ckptcheck::expect
