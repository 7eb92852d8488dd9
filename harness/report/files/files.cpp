#include "harness/report/files/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>

#include "harness/formats/json.h"
#include "harness/report/json_report.h"
#include "harness/report/style.h"

namespace ckptcheck {
namespace {

constexpr std::array kFiles{"report.json", "junit.xml", "summary.md", "index.html"};

// Keeps two commands from mixing their files. A file system that has no such locks goes without.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    flock(descriptor_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(descriptor_); }

 private:
  int descriptor_;
};

void write_error(const fs::path& folder, const std::string& message) {
  const Value report = json_error(message);
  write_reports(folder, to_json(report, 2) + "\n", report);
}

}  // namespace

void write_reports(const fs::path& folder, const std::string& json, const Value& report) {
  const std::array texts{json, junit_xml(report), summary_markdown(report), page_html(report)};
  const FolderLock lock(folder);
  const auto empty_all = [&] {
    std::error_code absent;
    for (const char* name : kFiles) fs::resize_file(folder / name, 0, absent);
  };
  // Whatever stops the writing, no file is left with another run's verdict.
  empty_all();
  try {
    for (std::size_t i = 0; i < kFiles.size(); ++i) write_file(folder / kFiles.at(i), texts.at(i));
  } catch (const Error&) {
    empty_all();
    throw;
  }
}

void leave_error(const fs::path& folder, const std::string& message) {
  try {
    write_error(folder, message);
  } catch (const Error& error) {
    if (error.what() != message) print_error(error.what());
  }
}

void replace_old_report(const fs::path& folder, const std::string& message) {
  std::error_code unreadable;
  if (!folder.empty() && fs::exists(folder / "report.json", unreadable) &&
      fs::exists(folder / "junit.xml", unreadable))
    leave_error(folder, message);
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
    leave_error(*folder, error.what());
    throw;
  }
}

}  // namespace ckptcheck
