#include "harness/report/files/files.h"

#include "harness/formats/json.h"
#include "harness/report/json_report.h"
#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

void write_error(const fs::path& folder, const std::string& message) {
  const Value report = json_error(message);
  write_reports(folder, to_json(report, 2) + "\n", report);
}

}  // namespace

void write_reports(const fs::path& folder, const std::string& json, const Value& report) {
  write_file(folder / "report.json", json);
  write_file(folder / "junit.xml", junit_xml(report));
  write_file(folder / "summary.md", summary_markdown(report));
  write_file(folder / "index.html", page_html(report));
}

void replace_old_report(const fs::path& folder, const std::string& message) {
  try {
    if (!folder.empty() && fs::exists(folder / "report.json") && fs::exists(folder / "junit.xml"))
      write_error(folder, message);
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", printable(error.what()));
  }
}

int with_reports(const std::optional<std::string>& folder, const std::function<int()>& command) {
  if (!folder) return command();
  std::error_code refused;
  fs::create_directories(*folder, refused);
  if (refused) throw Error("--report {}: cannot make the folder: {}", *folder, refused.message());
  write_error(*folder, "the run did not finish");
  try {
    return command();
  } catch (const std::exception& error) {
    write_error(*folder, error.what());
    throw;
  }
}

}  // namespace ckptcheck
