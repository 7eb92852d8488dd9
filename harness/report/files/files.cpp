#include "harness/report/files/files.h"

#include <fcntl.h>
#include <re2/re2.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <list>

#include "harness/formats/region.h"
#include "harness/formats/replacement.h"
#include "harness/report/json_report.h"
#include "harness/report/style.h"
#include "harness/secrets/secrets.h"

namespace ckptcheck {
namespace {

struct ReportFile {
  const char* name;
  const char* opening;  // a pattern for how every release begins it; ci/action has the same
};

constexpr auto kFiles = std::to_array<ReportFile>({
    {"report.json",
     R"re(\{\s*"schema": 1,\s*"status": "(PASS|FAIL|ERROR|INCONCLUSIVE|SKIP|NOT_LOADED)",\s*"(trainer|error|loaded|checkpoints)")re"},
    {"junit.xml", R"(<\?xml [^>]*>\s*<testsuites name="ckptcheck" )"},
    {"summary.md", R"(## ckptcheck: [A-Z_]+\n)"},
    {"index.html",
     R"(<!DOCTYPE html>\s*<html[^>]*>\s*<head>\s*(<meta [^>]*>\s*)*<title>ckptcheck: [A-Z_]+</title>)"},
});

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

enum class Occupant { kNone, kEarlierReport, kLink, kOther };

// An empty file is what a report that could not be written leaves, and nothing is lost with it.
Occupant occupant_of(const fs::path& folder, const ReportFile& file) {
  constexpr std::uint64_t kOpeningBytes = 1024;
  std::error_code unreadable;
  const fs::file_status status = fs::symlink_status(folder / file.name, unreadable);
  if (!fs::exists(status)) return Occupant::kNone;
  if (!fs::is_regular_file(status)) return fs::is_symlink(status) ? Occupant::kLink : Occupant::kOther;
  try {
    const std::string start = Region::of_file(folder / file.name).start(kOpeningBytes);
    re2::StringPiece rest = start;
    return start.empty() || RE2::Consume(&rest, RE2(file.opening)) ? Occupant::kEarlierReport
                                                                   : Occupant::kOther;
  } catch (const Error&) {
    return Occupant::kOther;
  }
}

void require_only_reports(const fs::path& folder) {
  for (const ReportFile& file : kFiles) {
    const Occupant occupant = occupant_of(folder, file);
    if (occupant == Occupant::kLink || occupant == Occupant::kOther) {
      throw Error("{}: it is {}, and was left as it is; move it, or pass --report another folder",
                  (folder / file.name).string(),
                  occupant == Occupant::kLink ? "a link" : "not part of an earlier ckptcheck report");
    }
  }
}

// For when nothing can be written: no file is left with another run's verdict.
void empty_earlier_report(const fs::path& folder) {
  for (const ReportFile& file : kFiles) {
    if (occupant_of(folder, file) != Occupant::kEarlierReport) continue;
    const fs::path path = folder / file.name;
    std::error_code refused;
    fs::hard_link_count(path, refused) == 1 ? fs::resize_file(path, 0, refused)
                                            : void(fs::remove(path, refused));
  }
}

enum class Writing { kAllFiles, kOverEarlierFiles };

void write_files(const fs::path& folder, Value json, Value report, Writing writing) {
  report = known_secrets().masked(std::move(report));
  const std::array texts{json_text(std::move(json)), junit_xml(report), summary_markdown(report),
                         page_html(report)};
  const FolderLock lock(folder);
  if (writing == Writing::kAllFiles) require_only_reports(folder);
  try {
    std::list<Replacement> staged;
    for (std::size_t i = 0; i < kFiles.size(); ++i) {
      if (writing == Writing::kAllFiles || occupant_of(folder, kFiles.at(i)) == Occupant::kEarlierReport)
        staged.emplace_back(folder / kFiles.at(i).name).write(texts.at(i));
    }
    for (Replacement& file : staged) file.commit();
  } catch (const Error&) {
    empty_earlier_report(folder);
    throw;
  }
}

}  // namespace

void write_reports(const fs::path& folder, Value json, Value report) {
  write_files(folder, std::move(json), std::move(report), Writing::kAllFiles);
}

void leave_error(const fs::path& folder, const std::string& message) {
  try {
    if (!folder.empty())
      write_files(folder, json_error(message), json_error(message), Writing::kOverEarlierFiles);
  } catch (const Error& error) {
    if (error.what() != message) print_error(error.what());
  }
}

int with_reports(const std::optional<std::string>& folder, const std::function<int()>& command) {
  if (!folder) return command();
  std::error_code refused;
  fs::create_directories(*folder, refused);
  if (refused) throw Error("--report {}: cannot make the folder: {}", *folder, refused.message());
  try {
    const Value unfinished = json_error("the run did not finish");
    write_reports(*folder, unfinished, unfinished);
    return command();
  } catch (const std::exception& error) {
    leave_error(*folder, error.what());
    throw;
  }
}

}  // namespace ckptcheck
