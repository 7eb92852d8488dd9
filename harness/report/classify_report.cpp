#include "harness/report/classify_report.h"

#include "harness/report/json_report.h"
#include "harness/report/style.h"

namespace ckptcheck {

Value json_of(const Classification& classification) {
  Value report = json_envelope(classification.status_name());
  Value fields = to_value(classification);
  for (Field& field : *fields.as<Value::Table>()) report[field.key] = std::move(field.value);
  return report;
}

Value as_one_case(const Classification& classification, const std::string& title) {
  const std::string_view status = name_of(classification.status());
  Value result = Value::Table{{"name", "classify"},
                              {"family", "classification"},
                              {"title", title},
                              {"status", status},
                              {"findings", to_value(classification.findings)},
                              {"notes", Value::list_of(classification.notes)}};
  result["keys"] = to_value(classification);
  Value report = json_envelope(status);
  (report["cases"] = Value::List{}).as<Value::List>()->push_back(std::move(result));
  return report;
}

std::string text_of(const Classification& classification, bool all, bool colour) {
  std::map<Category, Words> keys;
  for (const Entry& entry : classification.entries) {
    const bool traced = all && !entry.transforms.empty() && !entry.is_source();
    keys[entry.category].push_back(traced ? fmt::format("{} <- {}", entry.key, join_some(entry.sources))
                                          : entry.key);
  }
  std::string text;
  for (const auto& [category, names] : keys) {
    text += fmt::format("{:>6} {:<35} {}\n", names.size(), name_of(category),
                        all ? "" : printable(join_some(names, 2)));
    if (all) text += labelled("", names);
  }
  if (!classification.findings.empty())
    text += "\n" + findings_text(classification.findings, SIZE_MAX, SIZE_MAX);
  Words unused;
  for (const std::string& rule : classification.unused_rules) unused.push_back(rule + " matches nothing");
  text += labelled("warning", unused) + labelled("note", classification.notes);
  if (!classification.suggested_rules.empty()) {
    text +=
        "\nSuggested rules, guessed from names and shapes. Check them with --values: a square matrix can "
        "need a transpose too.\n\n" +
        classification.suggested_rules + "\n";
  }
  if (classification.not_loaded) return text + fmt::format("NOT_LOADED {}\n", *classification.not_loaded);
  const Value counts = to_value(Classification{classification.entries});
  return text + fmt::format("{} {} loaded, {} missing ({} on purpose), {} unexpected ({} on purpose)\n",
                            badge(classification.status(), colour), counts.find("loaded")->show(),
                            counts.find("missing")->show(), counts.find("intentional_training_only")->show(),
                            counts.find("unexpected")->show(),
                            counts.find("intentional_inference_only")->show());
}

}  // namespace ckptcheck
