#include "harness/formats/store.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "harness/tree/error.h"

namespace ckptcheck {
namespace {

using Kind = StoreEntry::Kind;

class DiskStore final : public Store {
 public:
  StoreEntry entry_at(const fs::path& path) override {
    StoreEntry entry{path};
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0) return entry;
    entry.is_link = S_ISLNK(status.st_mode);
    if (entry.is_link && ::stat(path.c_str(), &status) != 0) return entry;
    entry.kind = S_ISREG(status.st_mode)   ? Kind::kFile
                 : S_ISDIR(status.st_mode) ? Kind::kFolder
                                           : Kind::kOther;
    entry.size = entry.kind == Kind::kFile ? status.st_size : 0;
    entry.modified =
        static_cast<double>(status.st_mtim.tv_sec) + 1e-9 * static_cast<double>(status.st_mtim.tv_nsec);
    entry.version = fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                                status.st_mtim.tv_nsec);
    return entry;
  }

  std::vector<StoreEntry> list(const fs::path& folder) override {
    std::vector<StoreEntry> entries;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
      entries.push_back(entry_at(entry->path()));
    if (error) throw Error("{}: cannot list: {}", folder.string(), error.message());
    return entries;
  }

  Tensor open(const fs::path& path) override {
    const std::shared_ptr<const File> file(new File(File::open(path)));
    return {DType::kU8,
            {static_cast<std::int64_t>(file->size())},
            [file](std::uint64_t offset, std::span<std::byte> into) { file->read(offset, into); },
            true};
  }
};

// Empty for a path on the disk.
std::string_view scheme_of(std::string_view path) {
  const std::size_t end = path.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789");
  return end != std::string_view::npos && path.substr(end).starts_with("://") ? path.substr(0, end) : "";
}

std::map<std::string, std::shared_ptr<Store>, std::less<>>& stores() {
  static std::map<std::string, std::shared_ptr<Store>, std::less<>> all{{"", std::make_shared<DiskStore>()}};
  return all;
}

}  // namespace

bool is_address(const fs::path& path) { return !scheme_of(path.native()).empty(); }

void add_store(const std::string& scheme, std::shared_ptr<Store> store) {
  stores()[scheme] = std::move(store);
}

Store& store_of(const fs::path& path) {
  const auto found = stores().find(scheme_of(path.native()));
  if (found != stores().end()) return *found->second;
  throw StoreFailure(
      fmt::format("{}: only paths and s3:// addresses can be read; download it first", path.string()));
}

std::vector<StoreEntry> list_now(const fs::path& folder) {
  try {
    return list_folder(folder);
  } catch (const Error&) {
    return {};
  }
}

fs::path resolved_path(const fs::path& path) {
  if (is_address(path)) return path.has_filename() ? path : path.parent_path();
  std::error_code gone;
  return fs::canonical(path, gone);
}

Tensor file_bytes(const fs::path& path) { return store_of(path).open(path); }

std::string read_file(const fs::path& path) {
  const Tensor file = file_bytes(path);
  std::string content(file.byte_size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(content)));
  return content;
}

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const StoreEntry& entry : list_folder(folder)) {
    if (entry.kind != Kind::kFolder) {
      files.push_back(entry.path.filename());
      continue;
    }
    for (const fs::path& inner : files_under(entry.path)) files.push_back(entry.path.filename() / inner);
  }
  std::ranges::sort(files);
  return files;
}

// On the disk nothing is examined, since a link in /proc may lead to a file server that hangs.
std::vector<fs::path> entries_now(const fs::path& folder) {
  std::vector<fs::path> entries;
  if (is_address(folder)) {
    for (StoreEntry& entry : list_now(folder)) entries.push_back(std::move(entry.path));
    return entries;
  }
  std::error_code gone;
  for (fs::directory_iterator entry(folder, gone), end; !gone && entry != end; entry.increment(gone))
    entries.push_back(entry->path());
  return entries;
}

}  // namespace ckptcheck
