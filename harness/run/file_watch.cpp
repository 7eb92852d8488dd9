#include "harness/run/file_watch.h"

#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace ckptcheck {
namespace {

Stamps::mapped_type stamp_of(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return {};
  return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_size,
          static_cast<std::int64_t>(status.st_ino)};
}

void add_entries(const fs::path& folder, const fs::path& relative, std::vector<fs::path>& found) {
  for (const fs::path& entry : entries_now(folder / relative)) {
    std::error_code gone;
    const fs::file_status status = fs::symlink_status(entry, gone);
    if (fs::is_directory(status)) add_entries(folder, relative / entry.filename(), found);
    if (fs::is_regular_file(status) || fs::is_symlink(status)) found.push_back(relative / entry.filename());
  }
}

}  // namespace

std::vector<fs::path> entries_under(const fs::path& folder) {
  std::vector<fs::path> found;
  add_entries(folder, "", found);
  std::sort(found.begin(), found.end());
  return found;
}

// Beyond the kernel's limit on watches a file counts as not read, and the other signs of state remain.
FileWatch::FileWatch(fs::path live) : live_(std::move(live)) {
  for (const fs::path& file : entries_under(live_)) {
    stamps_[file] = stamp_of(live_ / file);
    if (events_ < 0) events_ = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    const int watch =
        inotify_add_watch(events_, (live_ / file).c_str(), IN_CLOSE_NOWRITE | IN_ONESHOT | IN_DONT_FOLLOW);
    if (watch >= 0) watched_[watch] = file;
  }
}

FileWatch::~FileWatch() {
  if (events_ >= 0) close(events_);
}

std::set<std::string> FileWatch::opened_for_reading() const {
  std::set<std::string> files;
  // The event of a watched file has no name after it.
  for (inotify_event event{}; events_ >= 0 && read(events_, &event, sizeof event) > 0;) {
    if ((event.mask & IN_CLOSE_NOWRITE) != 0 && watched_.contains(event.wd))
      files.insert(watched_.at(event.wd));
  }
  return files;
}

std::set<std::string> FileWatch::unchanged() const {
  std::set<std::string> files;
  for (const auto& [file, stamp] : stamps_) {
    if (stamp_of(live_ / file) == stamp) files.insert(file);
  }
  return files;
}

}  // namespace ckptcheck
