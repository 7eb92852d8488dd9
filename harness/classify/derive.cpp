#include "harness/classify/derive.h"

#include <algorithm>
#include <set>

#include "harness/classify/aliases.h"
#include "harness/classify/state_dict.h"
#include "harness/classify/suggest.h"
#include "harness/compare/explain.h"
#include "harness/formats/hash.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

bool is_excluded(const Converted& item, const Rules& rules) {
  return any_glob_matches(rules.inference_only, item.key) ||
         std::all_of(item.sources.begin(), item.sources.end(),
                     [&](const std::string& key) { return any_glob_matches(rules.inference_only, key); });
}

// An excluded source is still loaded if it fits, unless its target starts afresh on purpose.
bool is_dropped(const Converted& item, const Tree& target, const Rules& rules) {
  return is_excluded(item, rules) &&
         (!target.contains(item.key) || any_glob_matches(rules.training_only, item.key));
}

// The keys that have one kind of problem, and a sentence about each.
struct Problems {
  Words targets, sources, transforms, texts;

  void add(const Converted& item, std::string text) {
    targets.push_back(item.key);
    sources.insert(sources.end(), item.sources.begin(), item.sources.end());
    for (const std::string& name : item.transforms) {
      if (!contains(transforms, name)) transforms.push_back(name);
    }
    texts.push_back(std::move(text));
  }

  void report(Findings& findings, std::string code, std::string_view opening, std::string why,
              std::string remedy) const {
    if (texts.empty()) return;
    const std::string more =
        texts.size() > 1 ? fmt::format(" (and {})", counted(std::ssize(texts) - 1, "more key")) : "";
    findings.push_back({.code = std::move(code),
                        .message = fmt::format("{}: {}{}.", opening, texts.front(), more),
                        .why = std::move(why),
                        .remedy = std::move(remedy),
                        .facts = Value::Table{{"targets", Value::list_of(targets)},
                                              {"sources", Value::list_of(sources)},
                                              {"transforms", Value::list_of(transforms)},
                                              {"details", Value::list_of(texts)}},
                        .key = targets.front(),
                        .component = Component::kKeys});
  }
};

std::string mismatch(const Converted& item, const Tensor& given, const Tensor& wanted) {
  const auto shown = [](const Tensor& tensor) { return tensor.opaque ? "no tensor" : tensor.show(); };
  return fmt::format("{} gets {} from {}, but is {}", item.key, shown(given), join_some(item.sources),
                     shown(wanted));
}

// The key, among those that got a wrong value, which should have got this one.
std::optional<std::string> rightful_key(const Tensor& value, const Differences& wrong, const Tree& expected) {
  const std::string hash = hash_of(value);
  for (const Difference& each : wrong) {
    const Tensor* wanted = find_tensor(expected, each.key);
    if (wanted != nullptr && wanted->show() == value.show() && hash_of(*wanted) == hash) return each.key;
  }
  return std::nullopt;
}

class Deriver {
 public:
  Deriver(const StateDict& source, const StateDict& target, Rules rules, const Meter& meter)
      : source_dict_(source), target_dict_(target), target_(target.entries), rules_(std::move(rules)) {
    for (const auto& [globs, side] : {std::pair{&rules_.training_only, &target},
                                      {&rules_.non_persistent, &target},
                                      {&rules_.inference_only, &source}}) {
      for (std::string& glob : extend_to_stand_ins(*globs, *side)) extended_.insert(std::move(glob));
    }
    const auto dropped = [&](const Converted& item) { return is_dropped(item, target_, rules_); };
    conversion_ = convert(source.entries, rules_.transforms, dropped, meter);
  }

  Classification run(const DeriveOptions& options, const Meter& meter) {
    place_tensors();
    settle_ties();
    const Aliases aliases = find_aliases(rules_.aliases, target_, offered_);
    Classification result = classify(report_with(aliases), rules_without_guesses(aliases));
    describe_entries(result.entries);

    // Causes come before the gaps that they leave.
    Findings findings;
    report_failures(findings);
    valueless_.report(
        findings, "no_values", "A source has no values",
        "It was saved from the meta device, under skip_data, or before a lazy module's first forward "
        "pass, so a load raises an error or learns nothing from it.",
        "Save the source from a model that has its weights. If the two checkpoints were given in the "
        "wrong order, swap them.");
    shapes_.report(findings, "shape_mismatch", "A shape does not fit",
                   "A strict load raises an error, and a lenient one leaves the initial value.",
                   "Add a transform that gives the target's shape. If the layer is replaced on purpose, list "
                   "it under both training_only and inference_only.");
    for (const auto& [first, second] : aliases.overwritten) {
      clashes_.add(*loaded_.at(second),
                   fmt::format("{} and {} are one tensor, but get different values", first, second));
    }
    clashes_.report(findings, "conflicting_sources", "Two sources claim one target",
                    "Whichever is loaded last wins, and the other is lost.",
                    "Narrow the transforms, or list the source that should lose under inference_only.");
    findings.insert(findings.end(), aliases.findings.begin(), aliases.findings.end());
    findings.insert(findings.end(), result.findings.begin(), result.findings.end());
    if (auto finding = irreversible_finding(conversion_.irreversible)) findings.push_back(*finding);
    dtypes_.report(findings, "dtype_mismatch", "A type does not fit",
                   "A load converts it silently, and may lose bits.", "Add a transform with a cast.");
    if (options.values) compare_values(findings, options.tolerance, meter);
    std::stable_sort(findings.begin(), findings.end(),
                     [](const Finding& a, const Finding& b) { return a.status < b.status; });
    result.findings = std::move(findings);

    result.unused_rules = unused_rules(result.entries, aliases);
    if (options.strict && !result.unused_rules.empty()) {
      result.findings.push_back(
          {.code = "unused_rule",
           .message = fmt::format("These rules match nothing: {}.", join(result.unused_rules, "; ")),
           .why = "A rule that matches nothing is misspelt or out of date.",
           .remedy = "Correct it or remove it.",
           .facts = Value::Table{{"rules", Value::list_of(result.unused_rules)}},
           .component = Component::kKeys});
    }
    result.suggested_rules = suggestions(result.entries);
    return result;
  }

 private:
  // Of several sources for one tied tensor, those that are excluded give way.
  void settle_ties() {
    std::vector<Words> groups = tied_groups(target_);
    for (const auto& [key, other] : rules_.aliases) groups.push_back({key, other});
    for (const Words& group : groups) {
      const auto stays = [&](const std::string& key) {
        return loaded_.contains(key) && !is_excluded(*loaded_.at(key), rules_);
      };
      if (std::none_of(group.begin(), group.end(), stays)) continue;
      for (const std::string& key : group) {
        if (!loaded_.contains(key) || stays(key)) continue;
        left_over_.push_back(loaded_.at(key));
        loaded_.erase(key);
        offered_.erase(key);
      }
    }
  }

  void place_tensors() {
    std::map<std::string_view, std::vector<const Converted*>> claims;
    for (const Converted& item : conversion_.tensors)
      claims.try_emplace(claims.end(), item.key)->second.push_back(&item);
    for (auto& [name, items] : claims) {
      const std::string& key = items.front()->key;
      const auto gives_way = [&](const Converted* item) {
        return any_glob_matches(rules_.inference_only, item->sources.front());
      };
      std::stable_partition(items.begin(), items.end(), std::not_fn(gives_way));
      const Converted& item = *items.front();
      const Tensor* wanted = find_tensor(target_, key);
      for (const Converted* other : std::span(items).subspan(1)) {
        left_over_.push_back(other);
        if (wanted != nullptr && !gives_way(other))
          clashes_.add(*other, fmt::format("{} and {} both become {}", join_some(item.sources),
                                           join_some(other->sources), key));
      }
      const bool replaced = wanted != nullptr && is_dropped(item, target_, rules_);
      const bool takes_any = wanted != nullptr && takes_any_tensor(key, *wanted);
      const Tensor given = source_dict_.as_loaded(item.tensor);
      const Tensor taken = wanted != nullptr ? target_dict_.as_loaded(*wanted) : Tensor{};
      const bool fits = wanted != nullptr && !replaced && item.tensor.has_values &&
                        (takes_any || (taken.shape == given.shape && taken.opaque == given.opaque));
      if ((wanted == nullptr && item.tensor.has_values) || fits)
        offered_.emplace_hint(offered_.end(), key, item.tensor);
      if (fits) {
        loaded_.emplace_hint(loaded_.end(), key, &item);
        if (!takes_any && taken.dtype != given.dtype) dtypes_.add(item, mismatch(item, given, taken));
        continue;
      }
      if (wanted == nullptr || replaced || item.tensor.has_values) left_over_.push_back(&item);
      if (wanted == nullptr) continue;
      refused_.insert(key);
      if (replaced) continue;
      if (item.tensor.has_values) {
        shapes_.add(item, mismatch(item, given, taken));
      } else {
        valueless_.add(item, fmt::format("{} gets nothing from {}", key, join_some(item.sources)));
      }
    }
  }

  LoadReport report_with(const Aliases& aliases) {
    LoadReport report{.target_keys = keys_of(target_), .aliases = aliases.filled};
    for (const std::string& key : report.target_keys) {
      if (loaded_.contains(key)) {
        report.loaded.push_back(key);
      } else if (refused_.contains(key) ||
                 (!aliases.filled.contains(key) && !any_glob_matches(rules_.non_persistent, key))) {
        report.missing.push_back(key);
      }
    }
    // What is left over goes by the source's names, unless a rule excuses it by its new one.
    for (const Converted* item : left_over_) {
      const bool by_new_name =
          aliases.spare.contains(item->key) ||
          (!loaded_.contains(item->key) && any_glob_matches(rules_.inference_only, item->key));
      for (const std::string& key : by_new_name ? Words{item->key} : item->sources) {
        report.unexpected.push_back(key);
        unexpected_.emplace(key, item);
      }
    }
    return report;
  }

  // Transforms and aliases have been executed, so they are not judged by their names again.
  Rules rules_without_guesses(const Aliases& aliases) const {
    Rules plain{rules_.training_only, rules_.inference_only, rules_.non_persistent};
    for (const std::string& key : aliases.spare) plain.inference_only.push_back(glob_for(key));
    return plain;
  }

  void describe_entries(std::vector<Entry>& entries) const {
    for (Entry& entry : entries) {
      if (entry.is_source()) entry.transforms = unexpected_.at(entry.key)->transforms;
      if (entry.category != Category::kDirectLoad) continue;
      const Converted& item = *loaded_.at(entry.key);
      entry.transforms = item.transforms;
      entry.sources = item.sources;
      if (!item.transforms.empty())
        entry.category = item.changed ? Category::kReversibleTransform : Category::kSameShapeRename;
    }
  }

  void report_failures(Findings& findings) const {
    for (const Trouble& trouble : conversion_.failed) {
      findings.push_back({.code = "transform_failed",
                          .message = fmt::format("The transform \"{}\" does not fit its tensors: {}.",
                                                 trouble.transform, trouble.cause),
                          .why = "The keys that it matches are left as they are.",
                          .remedy = "Correct its arguments, or narrow its patterns.",
                          .facts = Value::Table{{"transforms", Value::List{trouble.transform}}},
                          .component = Component::kKeys});
    }
  }

  void compare_values(Findings& findings, const Tolerance& tolerance, const Meter& meter) const {
    Tree actual, expected;
    Problems values;
    for (const auto& [key, item] : loaded_) {
      const Tensor& wanted = *find_tensor(target_, key);
      if (wanted.opaque || item->tensor.opaque || takes_any_tensor(key, wanted)) continue;
      actual.emplace_hint(actual.end(), key, item->tensor);
      expected.emplace_hint(expected.end(), key, wanted);
    }
    Differences differences = compare(actual, expected, tolerance, meter);
    std::erase_if(differences, [](const Difference& each) { return each.kind != Difference::Kind::kValues; });
    const std::string first = differences.empty() ? "" : differences.front().key;
    const auto owner =
        differences.empty() ? std::nullopt : rightful_key(loaded_.at(first)->tensor, differences, expected);
    for (const Difference& each : differences) {
      const auto relation = relation_of(*find_tensor(expected, each.key), *find_tensor(actual, each.key));
      values.add(*loaded_.at(each.key),
                 owner && each.key == first ? fmt::format("{} gets the value of {}", first, *owner)
                 : relation ? fmt::format("{} is, in the target, {}", each.key, relation->text)
                            : each.text());
    }
    compare_other_entries(values, tolerance);
    compare_quantisation(values, tolerance);
    compare_places(values);
    if (values.texts.empty()) return;
    values.report(findings, "values_differ", "A value is not the target's",
                  "The keys and the shapes fit, but the converted model is another model.",
                  owner ? "Check which source each of these keys is mapped from."
                        : "Check the order of the parts, and whether a square matrix needs a transpose or a "
                          "RoPE permutation.");
    findings.back().component = owner ? Component::kKeys : Component::kWeights;
  }

  // No shape or type was asked of these, so a change of either is a change of value.
  void compare_other_entries(Problems& values, const Tolerance& tolerance) const {
    for (const auto& [key, item] : loaded_) {
      const Tensor& wanted = *find_tensor(target_, key);
      if (!wanted.opaque && !item->tensor.opaque && !takes_any_tensor(key, wanted)) continue;
      Tree actual, expected;
      source_dict_.add_leaves(actual, key, item->tensor);
      target_dict_.add_leaves(expected, key, wanted);
      // No tolerance on a scale bounds the error of the values.
      const bool is_undecoded = wanted.opaque && !target_dict_.as_loaded(wanted).opaque;
      const Differences differences = compare(actual, expected, is_undecoded ? Tolerance{} : tolerance);
      if (!differences.empty()) values.add(*item, differences.front().text());
    }
  }

  // Equal whole numbers may have other scales, and equal values may have other settings.
  void compare_quantisation(Problems& values, const Tolerance& tolerance) const {
    const std::set<std::string> reported(values.targets.begin(), values.targets.end());
    for (const auto& [key, wanted] : target_dict_.parts) {
      const auto item = loaded_.find(key);
      if (item == loaded_.end() || reported.contains(key)) continue;
      for (const std::string& source : item->second->sources) {
        const auto given = source_dict_.parts.find(source);
        if (given == source_dict_.parts.end()) continue;
        Differences differences = compare(given->second.settings, wanted.settings);
        const bool has_values = is_floating(item->second->tensor.dtype);
        if (differences.empty() && (!has_values || (tolerance.is_bitwise() && !item->second->changed)))
          differences = compare(given->second.codes, wanted.codes,
                                tolerance.rtol ? Tolerance{tolerance.rtol} : Tolerance{});
        // Scales that are tensors beside whole numbers are keys themselves.
        std::erase_if(differences, [&](const Difference& each) { return target_.contains(key + each.key); });
        if (differences.empty()) continue;
        values.add(*item->second, key + differences.front().text());
        break;
      }
    }
  }

  void compare_places(Problems& values) const {
    const std::set<std::string> reported(values.targets.begin(), values.targets.end());
    const auto place_of = [](const StateDict& side, const std::string& key) {
      return side.places.contains(key) ? side.places.at(key) : "the whole tensor";
    };
    for (const auto& [key, item] : loaded_) {
      if (item->changed || item->sources.size() != 1 || reported.contains(key)) continue;
      const std::string given = place_of(source_dict_, item->sources[0]);
      if (const std::string wanted = place_of(target_dict_, key); given != wanted)
        values.add(*item, fmt::format("{} is {} instead of {}", key, given, wanted));
    }
  }

  Words unused_rules(const std::vector<Entry>& entries, const Aliases& aliases) const {
    Words unused;
    const auto check = [&](std::string_view list, const Words& globs, Category category) {
      for (const std::string& glob : globs) {
        const auto used = [&](const Entry& entry) {
          return entry.category == category && glob_matches(glob, entry.key);
        };
        if (!extended_.contains(glob) && std::none_of(entries.begin(), entries.end(), used))
          unused.push_back(fmt::format("{} \"{}\"", list, glob));
      }
    };
    check("training_only", rules_.training_only, Category::kTrainingOnlyInitialization);
    check("inference_only", rules_.inference_only, Category::kInferenceOnlyExclusion);
    check("non_persistent", rules_.non_persistent, Category::kAliasOrNonPersistent);
    for (const std::string& key : aliases.unused) unused.push_back(fmt::format("alias \"{}\"", key));
    for (const std::string& name : conversion_.unused)
      unused.push_back(fmt::format("transform \"{}\"", name));
    return unused;
  }

  std::string suggestions(const std::vector<Entry>& entries) const {
    Gaps gaps;
    const std::set<std::string> valueless(valueless_.targets.begin(), valueless_.targets.end());
    for (const Entry& entry : entries) {
      if (entry.category == Category::kUnsupportedMissingTarget && !valueless.contains(entry.key))
        gaps.missing.emplace_hint(gaps.missing.end(), entry.key, target_.at(entry.key));
    }
    for (const Converted* item : left_over_) {
      if (!is_excluded(*item, rules_) && !loaded_.contains(item->key) && item->tensor.has_values)
        gaps.left_over.emplace_hint(gaps.left_over.end(), item->key, *item);
    }
    for (const Entry& entry : entries) {
      if (entry.category == Category::kInferenceOnlyExclusion) gaps.left_over.erase(entry.key);
    }
    for (const auto& [key, item] : loaded_) {
      const Tensor* wanted = find_tensor(target_, key);
      gaps.loaded.emplace_hint(
          gaps.loaded.end(), key,
          std::pair(&item->tensor, takes_any_tensor(key, *wanted) ? &item->tensor : wanted));
    }
    return suggest_rules(std::move(gaps));
  }

  const StateDict& source_dict_;
  const StateDict& target_dict_;
  const Tree& target_;
  Rules rules_;
  std::set<std::string> extended_;  // globs that match through the tensors inside a stand-in
  Conversion conversion_;
  std::map<std::string, const Converted*> loaded_, unexpected_;
  std::vector<const Converted*> left_over_;
  std::set<std::string> refused_;  // targets that do not take what they were offered
  Tree offered_;  // the converted tensors, except those that lost a clash or have the wrong shape
  Problems valueless_, shapes_, dtypes_, clashes_;
};

}  // namespace

Classification classify_trees(Tree source, Tree target, const Rules& rules, const DeriveOptions& options,
                              const Meter& meter) {
  Words notes;
  const StateDict given = state_dict_of(std::move(source), LoadSide::kSource, rules, notes);
  const StateDict wanted = state_dict_of(std::move(target), LoadSide::kTarget, rules, notes);
  Classification result;
  if (given.entries.empty() || wanted.entries.empty()) {
    result.not_loaded = fmt::format("the {} holds no tensor", given.entries.empty() ? "source" : "target");
  } else {
    result = Deriver(given, wanted, rules, meter).run(options, meter);
  }
  result.notes = std::move(notes);
  return result;
}

}  // namespace ckptcheck
