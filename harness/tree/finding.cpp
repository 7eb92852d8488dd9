#include "harness/tree/finding.h"

#include <algorithm>
#include <array>

namespace ckptcheck {
namespace {

// In the order of the enum.
constexpr std::array kComponents{"keys", "step", "weights", "buffers", "optimizer", "schedule",
                                 "rng",  "data", "scaler",  "ema",     "gradients", "other"};

}  // namespace

std::string_view name_of(Status status) {
  constexpr std::array kNames{"FAIL", "ERROR", "INCONCLUSIVE", "PASS", "SKIP"};
  return kNames.at(static_cast<std::size_t>(status));
}

int exit_code(Status status) {
  constexpr std::array kCodes{1, 2, 3, 0, 77};
  return kCodes.at(static_cast<std::size_t>(status));
}

std::string_view name_of(Component component) { return kComponents.at(static_cast<std::size_t>(component)); }

std::optional<Component> component_named(std::string_view name) {
  const auto* const found = std::find(kComponents.begin(), kComponents.end(), name);
  if (found == kComponents.end()) return std::nullopt;
  return static_cast<Component>(found - kComponents.begin());
}

Words component_names() { return {kComponents.begin(), kComponents.end()}; }

Status status_of(const Findings& findings) {
  Status status = findings.empty() ? Status::kPass : Status::kSkip;
  for (const Finding& finding : findings) status = std::min(status, finding.status);
  return status;
}

Value to_value(const Finding& finding) {
  Value value =
      Value::Table{{"code", finding.code}, {"status", name_of(finding.status)}, {"message", finding.message},
                   {"why", finding.why},   {"remedy", finding.remedy},          {"facts", finding.facts}};
  if (finding.step) value["step"] = *finding.step;
  if (finding.key) value["key"] = *finding.key;
  if (finding.component) value["component"] = name_of(*finding.component);
  if (finding.rank) value["rank"] = *finding.rank;
  if (finding.is_verified) value["verified"] = true;
  if (!finding.remains.empty()) value["remains"] = finding.remains;
  if (!finding.source.file.empty())
    value["source"] = Value::Table{{"file", finding.source.file}, {"line", finding.source.line}};
  if (!finding.place.file.empty()) value["file"] = finding.place.file;
  if (finding.place.line > 0) value["line"] = finding.place.line;
  return value;
}

Value to_value(const Findings& findings) {
  Value::List list;
  for (const Finding& finding : findings) list.push_back(to_value(finding));
  return list;
}

}  // namespace ckptcheck
