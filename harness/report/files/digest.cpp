#include "harness/report/files/digest.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace ckptcheck {
namespace {

template <typename T>
const T& or_empty(const Value& value) {
  static const T kEmpty;
  return value.as<T>() != nullptr ? *value.as<T>() : kEmpty;
}

// Later findings of a case follow from its first, unless they are further losses or further causes of a
// crash.
bool stands_alone(const Value& finding) {
  return contains({"state_not_restored", "diverged"}, text_of(finding, "code")) ||
         !text_of(field_of(finding, "facts"), "cause").empty();
}

}  // namespace

const Value& field_of(const Value& table, std::string_view key) {
  static const Value kNull;
  const Value* found = table.find(key);
  return found != nullptr ? *found : kNull;
}

std::string text_of(const Value& table, std::string_view key) {
  const Value& value = field_of(table, key);
  return value.is_number() ? value.show() : or_empty<std::string>(value);
}

const Value::List& items_of(const Value& table, std::string_view key) {
  return or_empty<Value::List>(field_of(table, key));
}

const Value::Table& fields_of(const Value& table, std::string_view key) {
  return or_empty<Value::Table>(field_of(table, key));
}

Words texts_of(const Value& table, std::string_view key) {
  Words texts;
  for (const Value& item : items_of(table, key)) texts.push_back(or_empty<std::string>(item));
  return texts;
}

std::string label_of(const Value& result) {
  Words asked;
  for (const Value& cut : items_of(result, "moved_cuts")) asked.push_back(text_of(cut, "asked"));
  if (asked.empty() || text_of(result, "status") != "PASS") return text_of(result, "name");
  return fmt::format("{} (instead of {})", text_of(result, "tested_as"), join(asked, " and "));
}

Words moved_cuts_of(const Value& result) {
  Words phrases;
  for (const Value& cut : items_of(result, "moved_cuts")) phrases.push_back(text_of(cut, "summary"));
  return phrases;
}

bool needs_attention(const Value& result) { return !contains({"PASS", "SKIP"}, text_of(result, "status")); }

std::vector<RootCause> root_causes(const Value& report) {
  std::vector<RootCause> causes;
  std::map<Words, std::size_t> known;
  for (const char* status : {"FAIL", "ERROR", "INCONCLUSIVE"}) {
    for (const Value& result : items_of(report, "cases")) {
      if (text_of(result, "status") != status) continue;
      const Value::List& findings = items_of(result, "findings");
      for (const Value& finding : findings) {
        if (&finding != &findings.front() && !stands_alone(finding)) continue;
        // A mistake in a file, or a check on a tree, is told apart only by its message.
        const bool is_general = finding.find("step") != nullptr;
        const Words key{text_of(finding, "code"), text_of(finding, "component"),
                        text_of(field_of(finding, "facts"), "cause"),
                        text_of(finding, is_general ? "remedy" : "message")};
        const auto [found, is_new] = known.emplace(key, causes.size());
        if (is_new) causes.push_back({&finding});
        std::vector<const Value*>& cases = causes[found->second].cases;
        if (cases.empty() || cases.back() != &result) cases.push_back(&result);
      }
    }
  }
  return causes;
}

std::string counts_of(const Value& report) {
  std::map<std::string, int> counts;
  for (const Value& result : items_of(report, "cases")) ++counts[text_of(result, "status")];
  std::string text = fmt::format("{} passed, {} failed", counts["PASS"], counts["FAIL"]);
  if (counts["ERROR"] > 0) text += ", " + counted(counts["ERROR"], "error");
  if (counts["INCONCLUSIVE"] > 0) text += fmt::format(", {} inconclusive", counts["INCONCLUSIVE"]);
  return counts["SKIP"] > 0 ? fmt::format("{}, {} skipped", text, counts["SKIP"]) : text;
}

std::string faults_of(const Value& report) {
  const Value::List& faults = items_of(report, "faults");
  const auto count = [&](const char* key) {
    return std::count_if(faults.begin(), faults.end(),
                         [&](const Value& each) { return field_of(each, key) == true; });
  };
  if (faults.empty()) return "";
  return fmt::format("{} of {} caught, {} diagnosed", count("caught"), counted(std::ssize(faults), "fault"),
                     count("diagnosed"));
}

std::string escape_of(const Value& fault) {
  const std::string error = text_of(field_of(fault, "error"), "message");
  return error.empty() ? "No case catches this fault."
                       : "Some cases could not run under this fault. " + error;
}

std::string whereabouts(const Value& finding) {
  Words parts;
  for (const std::string key : {"step", "rank", "component", "key"}) {
    if (const std::string text = text_of(finding, key); !text.empty())
      parts.push_back(fmt::format("{} {}", key, text));
  }
  return join(parts);
}

std::string place_of(const Value& finding) {
  const std::string line = text_of(finding, "line");
  return text_of(finding, "file") + (line.empty() ? "" : ":" + line);
}

std::vector<std::pair<std::string, std::string>> details_of(const Value& finding) {
  const Value& facts = field_of(finding, "facts");
  std::vector<std::pair<std::string, std::string>> details{
      {"why", text_of(finding, "why")},
      {"remedy", text_of(finding, "remedy")},
      {"operations", join(texts_of(facts, "operations"), "\n")}};
  for (const char* key : {"resume", "rebuild", "command", "log"})
    details.emplace_back(key, text_of(facts, key));
  std::erase_if(details, [](const auto& detail) { return detail.second.empty(); });
  return details;
}

Words limits_of(const Value& result) {
  Words limits = moved_cuts_of(result);
  for (const auto& [key, label] :
       {std::pair{"unchanged", "never changed"}, {"unobserved", "not compared"}, {"ignored", "left out"}}) {
    constexpr std::size_t kMost = 12;
    if (const Words names = texts_of(result, key); !names.empty())
      limits.push_back(fmt::format("{}: {}", label, join_some(names, kMost)));
  }
  for (const std::string& note : texts_of(result, "notes")) limits.push_back(note);
  return limits;
}

}  // namespace ckptcheck
