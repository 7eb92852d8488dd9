#pragma once

#include <functional>
#include <optional>

#include "harness/formats/file.h"
#include "harness/tree/value.h"

// What --report writes: docs/reports.md. Each takes the JSON object of `ckptcheck run`.
namespace ckptcheck {

std::string junit_xml(const Value& report);
std::string summary_markdown(const Value& report);
std::string page_html(const Value& report);

// GitHub's workflow commands, one for each root cause of each case.
std::string annotations(const Value& report);

// `json` goes into report.json, and the other files show `report`. If one cannot be written, all are left
// empty.
void write_reports(const fs::path& folder, const std::string& json, const Value& report);

// Has the folder, if there is one, say that the command did not finish, or why not, until it writes its own.
// So a bad path costs no time, and an old report cannot pass for this one.
int with_reports(const std::optional<std::string>& folder, const std::function<int()>& command);

// Writes an error as the report, if anything can be written.
void leave_error(const fs::path& folder, const std::string& message);

// Puts an error in place of the folder's report, if it has one.
void replace_old_report(const fs::path& folder, const std::string& message);

}  // namespace ckptcheck
