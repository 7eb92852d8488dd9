#include "harness/classify/classify.h"

#include <algorithm>
#include <array>
#include <set>

#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using KeySet = std::set<std::string>;

KeySet set_of(const Words& keys) { return {keys.begin(), keys.end()}; }

Words keys_in(const std::vector<Entry>& entries, Category category) {
  Words keys;
  for (const Entry& entry : entries) {
    if (entry.category == category) keys.push_back(entry.key);
  }
  return keys;
}

Entry classify_target(const std::string& key, const KeySet& loaded, const KeySet& missing,
                      const Rules& rules) {
  Entry entry{key, Category::kAliasOrNonPersistent, {}};
  bool changes_tensors = false;
  for (const Transform& transform : rules.transforms) {
    if (!transform.matches_target(key)) continue;
    entry.transforms.push_back(transform.name);
    changes_tensors = changes_tensors || !transform.operations.empty();
  }
  if (loaded.contains(key)) {
    entry.category = entry.transforms.empty() ? Category::kDirectLoad
                     : changes_tensors        ? Category::kReversibleTransform
                                              : Category::kSameShapeRename;
  } else if (missing.contains(key)) {
    entry.category = any_glob_matches(rules.training_only, key) ? Category::kTrainingOnlyInitialization
                                                                : Category::kUnsupportedMissingTarget;
  }
  return entry;
}

Entry classify_source(const std::string& key, const Rules& rules) {
  Entry entry{key,
              any_glob_matches(rules.inference_only, key) ? Category::kInferenceOnlyExclusion
                                                          : Category::kUnsupportedArchitecturalMismatch,
              {}};
  for (const Transform& transform : rules.transforms) {
    if (transform.matches_source(key)) entry.transforms.push_back(transform.name);
  }
  return entry;
}

void find_gaps(const std::vector<Entry>& entries, Findings& findings) {
  const Words missing = keys_in(entries, Category::kUnsupportedMissingTarget);
  const Words unexpected = keys_in(entries, Category::kUnsupportedArchitecturalMismatch);
  Words parts;
  if (!missing.empty()) parts.push_back("nothing was loaded into " + join_some(missing));
  if (!unexpected.empty()) parts.push_back("the model has no place for " + join_some(unexpected));
  if (parts.empty()) return;
  findings.push_back(
      {.code = "incomplete_coverage",
       .message = fmt::format("Key coverage is incomplete: {}.", join(parts, "; ")),
       .why = "A missing target keeps its initial value and an unexpected source is thrown away, so the "
              "loaded model "
              "is not the saved one.",
       .remedy =
           "Add a transform that maps these keys. If one is left out on purpose, list it under training_only "
           "(a target) or inference_only (a source).",
       .facts = Value::Table{{"missing_targets", Value::list_of(missing)},
                             {"unexpected_sources", Value::list_of(unexpected)}},
       .key = missing.empty() ? unexpected.front() : missing.front(),
       .component = Component::kKeys});
}

void find_irreversible(const Rules& rules, Findings& findings) {
  std::vector<Trouble> troubles;
  for (const Transform& transform : rules.transforms) {
    if (const auto cause = transform.why_irreversible()) troubles.push_back({transform.name, *cause});
  }
  if (auto finding = irreversible_finding(troubles)) findings.push_back(*finding);
}

// An alias is accounted for only if its chain ends at a key that the load report does account for.
bool is_accounted_alias(std::string key, const std::map<std::string, std::string>& aliases,
                        const KeySet& reported) {
  for (std::size_t hops = 0; hops < aliases.size() && aliases.contains(key); ++hops) {
    key = aliases.at(key);
    if (reported.contains(key)) return true;
  }
  return false;
}

void find_unaccounted(const std::vector<Entry>& entries, const LoadReport& report, const Rules& rules,
                      Findings& findings) {
  KeySet reported = set_of(report.loaded);
  reported.insert(report.missing.begin(), report.missing.end());
  auto aliases = report.aliases;
  aliases.insert(rules.aliases.begin(), rules.aliases.end());
  Words keys = keys_in(entries, Category::kAliasOrNonPersistent);
  if (!reported.empty()) {
    std::erase_if(keys, [&](const std::string& key) {
      return any_glob_matches(rules.non_persistent, key) || is_accounted_alias(key, aliases, reported);
    });
    if (keys.empty()) return;
  }
  findings.push_back(
      {.status = Status::kInconclusive,
       .code = "unaccounted_keys",
       .message =
           fmt::format("The load report says nothing about {}.", keys.empty() ? "any key" : join_some(keys)),
       .why = "A key that is neither loaded nor missing may be an alias or a recomputed buffer, or it may "
              "have been skipped.",
       .remedy = "Report every key of the load, or declare these under aliases or non_persistent.",
       .facts = Value::Table{{"unaccounted_targets", Value::list_of(keys)}},
       .key = keys.empty() ? std::nullopt : std::optional(keys.front()),
       .component = Component::kKeys});
}

}  // namespace

std::string_view name_of(Category category) {
  constexpr std::array kNames{"direct_load",
                              "reversible_transform",
                              "same_shape_rename",
                              "training_only_initialization",
                              "unsupported_missing_target",
                              "alias_or_non_persistent",
                              "inference_only_exclusion",
                              "unsupported_architectural_mismatch"};
  return kNames.at(static_cast<std::size_t>(category));
}

Status Classification::status() const { return not_loaded ? Status::kInconclusive : status_of(findings); }

std::string_view Classification::status_name() const { return not_loaded ? "NOT_LOADED" : name_of(status()); }

Classification classify(const std::optional<LoadReport>& report, const Rules& rules) {
  Classification result;
  if (!report) {
    result.not_loaded = "there is no load report: nothing was loaded, or the load was not observed";
    return result;
  }
  const KeySet loaded = set_of(report->loaded);
  const KeySet missing = set_of(report->missing);
  for (const std::string& key : set_of(report->target_keys))
    result.entries.push_back(classify_target(key, loaded, missing, rules));
  for (const std::string& key : set_of(report->unexpected))
    result.entries.push_back(classify_source(key, rules));
  find_gaps(result.entries, result.findings);
  find_irreversible(rules, result.findings);
  if (result.findings.empty()) find_unaccounted(result.entries, *report, rules, result.findings);
  return result;
}

std::optional<Finding> irreversible_finding(const std::vector<Trouble>& troubles) {
  if (troubles.empty()) return std::nullopt;
  Words names;
  Words reasons;
  for (const auto& [name, cause] : troubles) {
    names.push_back(name);
    reasons.push_back(fmt::format("The transform \"{}\" has no working reverse: {}.", name, cause));
  }
  return Finding{
      .code = "irreversible_transform",
      .message = join(reasons, " "),
      .why = "A model loaded through it cannot be saved back in the source's layout with the same bits.",
      .remedy =
          "Make it reversible: give a concatenation its sizes, keep the source's precision, and "
          "rename one source to one target.",
      .facts = Value::Table{{"transforms", Value::list_of(names)}},
      .component = Component::kKeys};
}

Value to_value(const Classification& classification) {
  const auto count = [&](Category first, Category last) {
    return std::count_if(
        classification.entries.begin(), classification.entries.end(),
        [&](const Entry& entry) { return entry.category >= first && entry.category <= last; });
  };
  Value::List entries;
  for (const Entry& entry : classification.entries) {
    entries.emplace_back(Value::Table{{entry.is_source() ? "source_key" : "target_key", entry.key},
                                      {"category", name_of(entry.category)},
                                      {"transforms", Value::list_of(entry.transforms)}});
    if (!entry.sources.empty()) entries.back()["sources"] = Value::list_of(entry.sources);
  }
  using enum Category;
  Value value = Value::Table{
      {"status", classification.status_name()},
      {"loaded", count(kDirectLoad, kSameShapeRename)},
      {"missing", count(kTrainingOnlyInitialization, kUnsupportedMissingTarget)},
      {"unexpected", count(kInferenceOnlyExclusion, kUnsupportedArchitecturalMismatch)},
      {"intentional_training_only", count(kTrainingOnlyInitialization, kTrainingOnlyInitialization)},
      {"intentional_inference_only", count(kInferenceOnlyExclusion, kInferenceOnlyExclusion)},
      {"findings", to_value(classification.findings)},
      {"unused_rules", Value::list_of(classification.unused_rules)},
      {"suggested_rules", classification.suggested_rules},
      {"notes", Value::list_of(classification.notes)}};
  value["entries"] = std::move(entries);
  if (classification.not_loaded) value["reason"] = *classification.not_loaded;
  return value;
}

}  // namespace ckptcheck
