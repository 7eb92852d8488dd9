#include <fmt/core.h>

#include "harness/report/files/digest.h"
#include "harness/report/files/files.h"
#include "harness/report/files/markup.h"
#include "harness/secrets/secrets.h"

namespace ckptcheck {
namespace {

std::string encoded(std::string_view text, std::string_view special) {
  std::string safe;
  for (const char letter : visible(text)) {
    const bool is_special = letter == '%' || letter == '\n' || special.find(letter) != std::string_view::npos;
    safe += is_special ? fmt::format("%{:02X}", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

std::string annotation(const Value& finding, const std::string& title, const std::string& message) {
  Words properties;
  for (const char* key : {"file", "line"}) {
    if (finding.find(key) != nullptr)
      properties.push_back(fmt::format("{}={}", key, encoded(text_of(finding, key), ":,")));
  }
  properties.push_back("title=" + encoded(title, ":,"));
  return fmt::format("::error {}::{}\n", join(properties, ","), encoded(message, ""));
}

}  // namespace

std::string annotations(Value report) {
  report = known_secrets().masked(std::move(report));
  std::string text;
  if (report.find("error") != nullptr) text += annotation({}, "ERROR", text_of(report, "error"));
  for (const RootCause& cause : root_causes(report)) {
    const Value& finding = *cause.finding;
    Words names;
    for (const Value* result : cause.cases) names.push_back(text_of(*result, "name"));
    text += annotation(finding, fmt::format("{} {}", text_of(finding, "status"), join_some(names, 1)),
                       fmt::format("{}\n{}", text_of(finding, "message"), text_of(finding, "remedy")));
  }
  for (const Value& fault : items_of(report, "faults")) {
    if (field_of(fault, "caught") != true) text += annotation({}, text_of(fault, "name"), escape_of(fault));
  }
  return text;
}

}  // namespace ckptcheck
