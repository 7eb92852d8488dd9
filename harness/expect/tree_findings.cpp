#include "harness/expect/tree_findings.h"

#include "harness/compare/component.h"

namespace ckptcheck {

const Trace& trace_of(const Record& run) {
  if (!run.trace) throw Unproven(unobserved(fmt::format("Run \"{}\" wrote no trace.", run.name)));
  return *run.trace;
}

void require_visible_keys(const Tree& tree, const View& view) {
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr || !tensor->opaque || tensor->elements() == 0 || key.ends_with(".md")) continue;
    throw Unproven(unread_format(fmt::format("{} is in no format that we read, so its keys are not known.",
                                             join_key(view.text, key))));
  }
}

Finding difference_finding(std::string code, std::string message, const Differences& differences,
                           const View& view) {
  const Difference& first = differences.front();
  const std::string key = join_key(view.branch, first.key);
  const bool saved = view.kind == View::Kind::kCheckpoint || view.kind == View::Kind::kSource;
  const bool about_keys = first.kind == Difference::Kind::kMissing || first.kind == Difference::Kind::kExtra;
  Component component = saved && about_keys ? Component::kKeys : component_of_key(key);
  if (view.kind == View::Kind::kClassification) component = Component::kKeys;
  Finding finding = about_component(std::move(code), std::move(message), component, differences);
  if (!key.empty()) finding.key = key;
  if (view.kind == View::Kind::kAttributes) {
    finding.component = Component::kOther;
    finding.why =
        "Code that reads or writes the model through its wrapper sees something else than the model has.";
    finding.remedy =
        "Forward reads, writes and calls to the model, and keep the wrapper in place after a save.";
  } else if (!saved) {
    finding.why = "The case states what a correct trainer gives here.";
    finding.remedy = "Find where this value comes from; if the new one is right, change the case.";
  }
  return finding;
}

}  // namespace ckptcheck
