#include "harness/report/diff_report.h"

#include <algorithm>
#include <array>

#include "harness/compare/component.h"
#include "harness/compare/diff_summary.h"
#include "harness/report/json_report.h"
#include "harness/report/style.h"

namespace ckptcheck {
namespace {

using Kind = Difference::Kind;

// In the order of the enum: the name in JSON, and the heading in a terminal.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kKinds{{
    {"missing", "missing from B"},
    {"extra", "extra in B"},
    {"type", "type changed"},
    {"shape", "shape changed"},
    {"dtype", "dtype changed"},
    {"values", "values differ, worst first"},
    {"tie", "tied on one side only"},
}};

const Leaf* leaf_at(const Tree& tree, const std::string& key) {
  const auto found = tree.find(key);
  return found != tree.end() ? &found->second : nullptr;
}

bool has_ulps(const Tensor& a, const Tensor& b) { return a.dtype == b.dtype && !is_packed(a.dtype); }

Value json_of(const Leaf& leaf) {
  const auto* tensor = std::get_if<Tensor>(&leaf);
  if (tensor == nullptr) return Value::Table{{"value", std::get<Value>(leaf)}};
  if (tensor->opaque) return Value::Table{{"bytes", tensor->byte_size()}};
  return Value::Table{{"dtype", name_of(tensor->dtype)}, {"shape", Value::list_of(tensor->shape)}};
}

Value json_of(const Diff& diff, const Difference& each, Component component) {
  Value value = Value::Table{{"key", each.key},
                             {"kind", kKinds.at(static_cast<std::size_t>(each.kind)).first},
                             {"component", name_of(component)},
                             {"message", each.text()}};
  if (const Leaf* leaf = leaf_at(diff.a, each.key)) value["a"] = json_of(*leaf);
  if (const Leaf* leaf = leaf_at(diff.b, each.key)) value["b"] = json_of(*leaf);
  if (!each.explanation.empty()) value["explanation"] = each.explanation;
  if (!each.tally) return value;
  const Tensor& a = *find_tensor(diff.a, each.key);
  const Tally& tally = *each.tally;
  value["count"] = tally.misfits;
  value["elements"] = a.elements();
  value["non_finite"] = tally.non_finite;
  if (is_decodable(a.dtype)) {
    value["max_abs"] = tally.absolute;
    value["max_rel"] = tally.relative;
  }
  if (has_ulps(a, *find_tensor(diff.b, each.key))) value["max_ulp"] = Value::of_unsigned(tally.ulp);
  if (tally.misfits > 0) value["first_index"] = Value::list_of(index_of(a, tally.first));
  return value;
}

std::string errors_text(const Tensor& a, const Tensor& b, const Tally& tally) {
  if (a.opaque)
    return fmt::format("{} of {} bytes, from byte {} on", tally.misfits, a.elements(), tally.first);
  if (tally.misfits == 0) return "the values agree";
  std::string text = fmt::format("{} of {}", tally.misfits, a.elements());
  if (tally.non_finite > 0) text += fmt::format(" ({} NaN or infinite)", tally.non_finite);
  if (tally.misfits > tally.non_finite && is_decodable(a.dtype)) {
    text += fmt::format(", abs {:.3g}, rel {:.3g}", tally.absolute, tally.relative);
    if (has_ulps(a, b)) text += fmt::format(", ULP {}", tally.ulp);
  }
  return text + fmt::format("; first {}: {} -> {}", show_shape(index_of(a, tally.first)),
                            show_element(a, tally.first), show_element(b, tally.first));
}

std::string change_text(const Diff& diff, const Difference& each) {
  if (each.kind == Kind::kTie) return each.detail;
  if (each.kind == Kind::kMissing) return brief(diff.a.at(each.key));
  if (each.kind == Kind::kExtra) return brief(diff.b.at(each.key));
  const Leaf& a = diff.a.at(each.key);
  const Leaf& b = diff.b.at(each.key);
  std::string change = fmt::format("{} -> {}", brief(a), brief(b));
  if (!each.tally) return change;
  return (each.kind == Kind::kDtype ? change + ": " : "") +
         errors_text(std::get<Tensor>(a), std::get<Tensor>(b), *each.tally);
}

std::string line_of(const Diff& diff, const Difference& each) {
  return fmt::format("  {}  {}\n", printable(each.key.empty() ? "(the value)" : each.key),
                     printable(change_text(diff, each)));
}

// Keys that differ only in an index are one line: log_history/*/eval_runtime.
Words folded(const Words& keys) {
  std::map<std::string, Words> groups;
  for (const std::string& key : keys) {
    std::string glob;
    for (const std::string_view part : split_after(key, "/"))
      glob += part.ends_with('/') && is_digits(part.substr(0, part.size() - 1)) ? "*/" : part;
    groups[glob].push_back(key);
  }
  Words lines;
  for (const auto& [glob, members] : groups)
    lines.push_back(members.size() > 1 ? fmt::format("{} ({} keys)", glob, members.size()) : members[0]);
  return lines;
}

// What a component's row says if none of its keys differs.
std::string agreement(Component component, const DiffSummary& labels, const Diff& diff,
                      const Tolerance& tolerance) {
  if (component == Component::kWeights && !labels.possible_weights.empty())
    return fmt::format("may differ: {} could be among them", join_some(labels.possible_weights));
  const bool is_partly_ignored = std::ranges::any_of(diff.ignored, [&](const std::string& key) {
    return component == Component::kWeights && component_of_key(key) == component;
  });
  if (is_partly_ignored)
    return tolerance.is_bitwise() ? "equal where not ignored" : "within the tolerance where not ignored";
  return tolerance.is_bitwise() ? "same" : "within the tolerance";
}

std::string sections_text(const Diff& diff, std::size_t most) {
  std::string text;
  for (std::size_t kind = 0; kind < kKinds.size(); ++kind) {
    std::string lines;
    std::size_t count = 0;
    for (const Difference& each : diff.differences) {
      if (static_cast<std::size_t>(each.kind) == kind && count++ < most) lines += line_of(diff, each);
    }
    if (count > most) lines += fmt::format("  ... and {} more; --all lists them\n", count - most);
    if (count > 0) text += fmt::format("{} ({})\n{}\n", kKinds.at(kind).second, count, lines);
  }
  return text;
}

}  // namespace

Value json_of(const Diff& diff) {
  Value report = json_envelope(name_of(status_of(diff)));
  Value::List explanations, components, differences;
  for (const Explanation& each : diff.explanations)
    explanations.emplace_back(
        Value::Table{{"code", each.code}, {"message", each.text}, {"keys", Value::list_of(each.keys)}});
  std::size_t keys = 0;
  const DiffSummary labels = summary_of(diff);
  for (const auto& [component, summary] : labels.rows) {
    keys += summary.keys;
    components.emplace_back(Value::Table{{"component", name_of(component)},
                                         {"keys", summary.keys},
                                         {"differing", summary.differing},
                                         {"max_abs", summary.largest}});
  }
  for (const Difference& each : diff.differences)
    differences.push_back(json_of(diff, each, labels.components[differences.size()]));
  report["keys"] = keys;
  report["differing"] = diff.differences.size();
  report["explanations"] = std::move(explanations);
  report["components"] = std::move(components);
  report["possible_weights"] = Value::list_of(labels.possible_weights);
  report["differences"] = std::move(differences);
  report["ignored"] = Value::list_of(diff.ignored);
  report["notes"] = Value::list_of(diff.notes);
  return report;
}

std::string text_of(const Diff& diff, const Tolerance& tolerance, bool all, bool colour) {
  const std::size_t most = all ? SIZE_MAX : 10;
  std::string text = sections_text(diff, most);
  std::size_t keys = 0;
  Words causes, components;
  const DiffSummary labels = summary_of(diff);
  for (const auto& [component, summary] : labels.rows) {
    keys += summary.keys;
    components.push_back(fmt::format(
        "{:<10} {}{}", name_of(component),
        summary.differing > 0 ? fmt::format("{} of {} keys differ", summary.differing, summary.keys)
                              : agreement(component, labels, diff, tolerance),
        summary.largest > 0 ? fmt::format(", by up to {:.3g}", summary.largest) : ""));
  }
  for (const Explanation& each : diff.explanations) {
    const bool names_its_keys = each.text.find("`" + each.keys.front() + "`") != std::string::npos;
    causes.push_back(names_its_keys ? each.text : fmt::format("{}: {}", each.text, join_some(each.keys, 2)));
  }
  if (!diff.differences.empty()) text += labelled("component", components) + labelled("cause", causes, most);
  if (!diff.ignored.empty()) text += labelled("ignored", all ? diff.ignored : folded(diff.ignored), most);
  text += labelled("note", diff.notes);
  const std::string all_keys = counted(static_cast<long long>(keys), "key");
  const std::string how =
      tolerance.is_bitwise()
          ? ""
          : fmt::format(" rtol {} and atol {}", tolerance.rtol.value_or(0), tolerance.atol.value_or(0));
  if (diff.differences.empty())
    return text + fmt::format("{} {} equal{}\n", badge(Status::kPass, colour), all_keys,
                              how.empty() ? "" : " within" + how);
  return text + fmt::format("{} differences in {} of {}{}\n", badge(Status::kFail, colour),
                            diff.differences.size(), all_keys, how.empty() ? "" : " beyond" + how);
}

}  // namespace ckptcheck
