#include "harness/report/merge_report.h"

#include "harness/report/diff_report.h"
#include "harness/report/style.h"

namespace ckptcheck {
namespace {

std::string_view method_of(const peft::LoraConfig& config) {
  return config.use_dora ? "DoRA" : config.use_rslora ? "rsLoRA" : "LoRA";
}

std::string summary_of(const peft::MergeCheck& check) {
  if (check.status() == Status::kInconclusive) return "the values cannot show whether the adapter was merged";
  if (check.status() == Status::kPass) {
    return fmt::format("the model is the base plus the adapter: {} merged, {} from the adapter, {} unchanged",
                       counted(static_cast<long long>(check.adapted), "tensor"), check.saved,
                       check.untouched);
  }
  return "the model is not the base plus the adapter";
}

}  // namespace

Value json_of(const peft::MergeCheck& check) {
  const peft::LoraConfig& config = check.config;
  Value report = json_of(check.diff);
  report["status"] = name_of(check.status());
  report["findings"] = to_value(check.findings);
  report["adapter"] = Value::Table{{"folder", check.folder.string()},
                                   {"method", method_of(config)},
                                   {"base_model", config.base_model.empty() ? Value() : config.base_model},
                                   {"merged_tensors", check.adapted},
                                   {"saved_tensors", check.saved},
                                   {"untouched_tensors", check.untouched},
                                   {"updated_elements", check.updated},
                                   {"visible_elements", check.visible}};
  return report;
}

std::string text_of(const peft::MergeCheck& check, bool all, bool colour) {
  const peft::LoraConfig& config = check.config;
  const std::size_t most = all ? SIZE_MAX : 5;
  Words differences;
  for (const Difference& each : check.diff.differences) differences.push_back(each.text());
  Findings findings = check.findings;
  for (Finding& finding : findings) {
    finding.component.reset();
    if (finding.status == Status::kFail) finding.why.clear();
  }
  const bool has_patterns = !config.rank.patterns.empty() || !config.alpha.patterns.empty();
  const std::string adapter =
      fmt::format("{}: {} with r = {} and lora_alpha = {}{}", check.folder.string(), method_of(config),
                  config.rank.plain, config.alpha.plain, has_patterns ? ", and patterns" : "");
  return findings_text(findings, most, all ? SIZE_MAX : 10) + labelled("tensors", differences, most) +
         labelled("adapter", adapter) + labelled("ignored", check.diff.ignored, most) +
         labelled("note", check.diff.notes) +
         fmt::format("{} {}\n", badge(check.status(), colour), summary_of(check));
}

}  // namespace ckptcheck
