#include "reference_impl/train/commit.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "harness/formats/hash.h"
#include "harness/tree/error.h"

namespace ckptcheck::reference {
namespace {

// Small tensors share a write.
constexpr std::size_t kGathered = 1 << 18;
// The disk works on each stretch of this size while the next is produced.
constexpr std::uint64_t kStretch = 32 << 20;

void sync_entries(const fs::path& folder) { File::open(folder).sync(); }

void rename_or_fail(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_system_call(to, "cannot move a folder here");
}

fs::path hidden_sibling(const fs::path& folder) {
  fs::path made =
      make_unique_folder(folder.parent_path() / fmt::format(".{}.tmp-", folder.filename().string()));
  // A temporary folder is private, but a checkpoint should be as readable as its neighbours.
  std::error_code unsupported;
  fs::permissions(made, fs::status(folder.parent_path()).permissions(), unsupported);
  return made;
}

fs::path move_into_place(const fs::path& staged, const fs::path& folder) {
  fs::path earlier;
  if (fs::is_directory(fs::symlink_status(folder))) {
    if (::renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) == 0) return staged;
    if (errno != EINVAL && errno != ENOSYS && errno != ENOTSUP) fail_system_call(folder, "cannot replace");
    // NFS has no exchange. There a crash between the two renames leaves both folders under hidden names.
    earlier = hidden_sibling(folder);
    rename_or_fail(folder, earlier);
  }
  rename_or_fail(staged, folder);
  return earlier;
}

}  // namespace

Disk::Disk()
    : sync_file(&File::sync), sync_folder(sync_entries), stage(hidden_sibling), publish(move_into_place) {}

FolderWriter::FolderWriter(const fs::path& folder, Words ours, Disk disk)
    : disk_(std::move(disk)),
      folder_(fs::absolute(folder)),
      temporary_(disk_.stage(folder_)),
      ours_(std::move(ours)) {}

FolderWriter::~FolderWriter() {
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove_all(temporary_, ignored);
}

void FolderWriter::add(const std::string& name, const std::function<void(const ByteSink&)>& produce) {
  File file = File::create(temporary_ / name);
  Hasher hasher;
  std::uint64_t size = 0;
  std::vector<std::byte> gathered;
  produce([&](std::span<const std::byte> bytes) {
    hasher.add(bytes);
    if ((size + bytes.size()) / kStretch > size / kStretch) file.start_writeback();
    size += bytes.size();
    if (gathered.size() + bytes.size() > kGathered) file.write(std::exchange(gathered, {}));
    if (bytes.size() > kGathered) return file.write(bytes);
    gathered.insert(gathered.end(), bytes.begin(), bytes.end());
  });
  file.write(gathered);
  disk_.sync_file(file);
  manifest_[name] = {size, hasher.hex()};
}

void FolderWriter::add(const std::string& name, std::string_view text) {
  add(name, [&](const ByteSink& sink) { sink(std::as_bytes(std::span(text))); });
}

void FolderWriter::commit() {
  add(std::string(kManifestFile), manifest_text(manifest_));
  disk_.sync_folder(temporary_);
  const fs::path earlier = disk_.publish(temporary_, folder_);
  temporary_.clear();
  disk_.sync_folder(folder_.parent_path());  // before anything of an earlier folder is removed
  if (!earlier.empty()) carry_over(earlier);
}

void FolderWriter::carry_over(const fs::path& earlier) const {
  for (const auto& entry : std::vector(fs::directory_iterator(earlier), {})) {
    const fs::path name = entry.path().filename();
    if (name != kManifestFile && !contains(ours_, name.string())) fs::rename(entry.path(), folder_ / name);
  }
  disk_.sync_folder(folder_);
  std::error_code still_open;  // NFS keeps a file that is open elsewhere, and with it the folder
  fs::remove_all(earlier, still_open);
  disk_.sync_folder(folder_.parent_path());
}

void make_durable_folder(const fs::path& folder) {
  const fs::path full = fs::absolute(folder);
  if (fs::is_directory(full)) return;
  make_durable_folder(full.parent_path());
  std::error_code error;
  fs::create_directory(full, error);
  if (error) throw Error("{}: cannot make the folder: {}", full.string(), error.message());
  sync_entries(full.parent_path());
}

}  // namespace ckptcheck::reference
