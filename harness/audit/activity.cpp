#include "harness/audit/activity.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "harness/formats/store.h"
#include "harness/tree/glob.h"

namespace ckptcheck::audit {
namespace {

constexpr int kDeepest = 8;
constexpr double kSettleSeconds = 2;

void add_entry(const StoreEntry& entry, const std::string& name, int depth, Listing& listing) {
  if (entry.kind == StoreEntry::Kind::kMissing) return;
  listing.exists = true;
  listing.touched = std::max(listing.touched, entry.modified);
  if (entry.kind == StoreEntry::Kind::kFolder) {
    std::vector<StoreEntry> entries = depth < kDeepest ? list_now(entry.path) : std::vector<StoreEntry>{};
    std::ranges::sort(entries, {}, &StoreEntry::path);
    for (const StoreEntry& inner : entries)
      add_entry(inner, (name / inner.path.filename()).string(), depth + 1, listing);
    return;
  }
  listing.bytes += entry.size;
  // A trainer may keep its log open in the folder of a finished save.
  if (any_glob_matches({"*.log", "*.out", "*.txt", "*.csv", "*.jsonl", "*tfevents*", "*.lock"}, name)) return;
  if (!name.empty()) listing.files.push_back(name);
  listing.modified = std::max(listing.modified, entry.modified);
  listing.stamp += fmt::format("{} {}\n", name, entry.version);
  listing.real_paths.insert(resolved_path(entry.path));
}

}  // namespace

Listing listing_of(const Save& save) {
  Listing listing;
  if (save.members.empty()) add_entry(entry_at(save.path), "", 0, listing);
  for (const std::string& member : save.members)
    add_entry(entry_at(save.folder / member), member, 1, listing);
  if (listing.stamp.empty()) listing.modified = listing.touched;
  return listing;
}

// Only the links are read. Following one could hang on another job's file server.
std::set<fs::path> files_open_for_writing() {
  std::set<fs::path> files;
  for (const fs::path& process : entries_now("/proc")) {
    if (!is_digits(process.filename().string())) continue;
    for (const fs::path& descriptor : entries_now(process / "fd")) {
      struct stat status{};
      std::error_code closed;
      if (::lstat(descriptor.c_str(), &status) == 0 && (status.st_mode & S_IWUSR) != 0)
        files.insert(fs::read_symlink(descriptor, closed));
    }
  }
  files.erase("");
  return files;
}

double seconds_since(double time) {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count() - time;
}

void wait_until_settled(const Listing& listing) {
  // A time that is far in the future is no sign of life.
  if (const double age = seconds_since(listing.touched); age > -kSettleSeconds && age < kSettleSeconds)
    std::this_thread::sleep_for(std::chrono::duration<double>(kSettleSeconds - age));
}

}  // namespace ckptcheck::audit
