#include "harness/formats/disk.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "harness/formats/reflink.h"
#include "harness/formats/store.h"
#include "harness/tree/error.h"
#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

void make_writable(const fs::path& folder) {
  if (!fs::is_directory(fs::symlink_status(folder))) return;
  fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add);
  for (const fs::path& entry : entries_now(folder)) make_writable(entry);
}

bool cannot_create_a_file(const fs::path& folder) {
  std::string name = (folder / ".disk-space-XXXXXX").string();
  const int file = mkostemp(name.data(), O_CLOEXEC);
  if (file < 0) return errno == ENOSPC;
  close(file);
  unlink(name.c_str());
  return false;
}

void duplicate(const fs::path& from, const fs::path& to, bool may_link) {
  const fs::file_status status = fs::symlink_status(from);
  if (fs::is_symlink(status)) return fs::copy_symlink(from, to);
  if (fs::is_directory(status)) {
    fs::create_directory(to);
    fs::permissions(to, status.permissions() | fs::perms::owner_all);
    for (const auto& entry : fs::directory_iterator(from))
      duplicate(entry.path(), to / entry.path().filename(), may_link);
  } else if (fs::is_regular_file(status)) {
    std::error_code unsupported;
    if (may_link) fs::create_hard_link(from, to, unsupported);
    if (!may_link || unsupported) reflink_or_copy(from, to);
  } else {
    return;
  }
  fs::last_write_time(to, fs::last_write_time(from));
}

}  // namespace

std::uint64_t size_now(const fs::path& file) { return entry_at(file).size; }

void require_size_within(const fs::path& file, std::uint64_t most, std::string_view kind) {
  if (size_now(file) > most)
    throw PlacedError({file.string()},
                      fmt::format("larger than {}, the limit for {}", show_bytes(most), kind));
}

bool is_disk_full(const fs::path& folder, std::uint64_t needed) {
  constexpr std::uint64_t kCrumbs = std::uint64_t{64} << 10U;
  struct statvfs disk{};
  if (statvfs(folder.c_str(), &disk) != 0) return false;
  const std::uint64_t blocks = geteuid() == 0 ? disk.f_bfree : disk.f_bavail;
  // A file system that does not count blocks says that it has none. One that makes inodes on demand may too.
  return (disk.f_blocks > 0 && blocks * disk.f_frsize < needed + kCrumbs) ||
         (disk.f_files > 0 && disk.f_ffree == 0 && cannot_create_a_file(folder));
}

void copy_tree(const fs::path& from, const fs::path& to) { duplicate(from, to, false); }

void link_tree(const fs::path& from, const fs::path& to) { duplicate(from, to, true); }

void remove_folder(const fs::path& folder) {
  std::error_code refused;
  fs::remove_all(folder, refused);
  if (!refused) return;
  make_writable(folder);
  fs::remove_all(folder);
}

bool discard_folder(const fs::path& folder) {
  try {
    remove_folder(folder);
    return true;
  } catch (const fs::filesystem_error&) {
    return false;
  }
}

}  // namespace ckptcheck
