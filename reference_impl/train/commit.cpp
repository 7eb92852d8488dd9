#include "reference_impl/train/commit.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "harness/formats/hash.h"
#include "harness/tree/error.h"

namespace ckptcheck::reference {
namespace {

void sync_folder(const fs::path& folder) { File::open(folder).sync(); }

void rename_or_fail(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_system_call(to, "cannot move a folder here");
}

fs::path hidden_sibling(const fs::path& folder) {
  return make_unique_folder(folder.parent_path() / fmt::format(".{}.tmp-", folder.filename().string()));
}

}  // namespace

FolderWriter::FolderWriter(const fs::path& folder, Words ours)
    : folder_(fs::absolute(folder)), temporary_(hidden_sibling(folder_)), ours_(std::move(ours)) {
  // A temporary folder is private, but a checkpoint should be as readable as its neighbours.
  std::error_code unsupported;
  fs::permissions(temporary_, fs::status(folder_.parent_path()).permissions(), unsupported);
}

FolderWriter::~FolderWriter() {
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove_all(temporary_, ignored);
}

void FolderWriter::add(const std::string& name, const std::function<void(const ByteSink&)>& produce) {
  File file = File::create(temporary_ / name);
  Hasher hasher;
  std::uint64_t size = 0;
  produce([&](std::span<const std::byte> bytes) {
    file.write(bytes);
    hasher.add(bytes);
    size += bytes.size();
  });
  file.sync();
  manifest_[name] = {size, hasher.hex()};
}

void FolderWriter::add(const std::string& name, std::string_view text) {
  add(name, [&](const ByteSink& sink) { sink(std::as_bytes(std::span(text))); });
}

void FolderWriter::commit() {
  add(std::string(kManifestFile), manifest_text(manifest_));
  sync_folder(temporary_);
  if (fs::is_directory(fs::symlink_status(folder_))) {
    replace_earlier();
  } else {
    rename_or_fail(temporary_, folder_);
    temporary_.clear();
  }
  sync_folder(folder_.parent_path());
}

void FolderWriter::replace_earlier() {
  fs::path earlier = temporary_;
  if (::renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, folder_.c_str(), RENAME_EXCHANGE) != 0) {
    if (errno != EINVAL && errno != ENOSYS && errno != ENOTSUP) fail_system_call(folder_, "cannot replace");
    // NFS has no exchange. There a crash between these two lines leaves both folders under hidden names.
    earlier = hidden_sibling(folder_);
    rename_or_fail(folder_, earlier);
    rename_or_fail(temporary_, folder_);
  }
  temporary_.clear();
  sync_folder(folder_.parent_path());  // before anything of the earlier folder is removed
  for (const auto& entry : std::vector(fs::directory_iterator(earlier), {})) {
    const fs::path name = entry.path().filename();
    if (name != kManifestFile && !contains(ours_, name.string())) fs::rename(entry.path(), folder_ / name);
  }
  sync_folder(folder_);
  std::error_code still_open;  // NFS keeps a file that is open elsewhere, and with it the folder
  fs::remove_all(earlier, still_open);
}

void make_durable_folder(const fs::path& folder) {
  const fs::path full = fs::absolute(folder);
  if (fs::is_directory(full)) return;
  make_durable_folder(full.parent_path());
  std::error_code error;
  fs::create_directory(full, error);
  if (error) throw Error("{}: cannot make the folder: {}", full.string(), error.message());
  sync_folder(full.parent_path());
}

}  // namespace ckptcheck::reference
