#include "harness/launch/temp_folders.h"

#include <sys/stat.h>

#include "harness/formats/disk.h"

namespace ckptcheck {
namespace {

constexpr std::size_t kLongestName = 56;
constexpr const char* kLink = "t";

dev_t device_of(const fs::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_dev : 0;
}

}  // namespace

TempFolders::Lease::Lease(fs::path folder, fs::path name)
    : folder_(std::move(folder)), name_(std::move(name)) {
  fs::create_directories(folder_);
}

TempFolders::Lease::~Lease() { discard_folder(folder_); }

// Inside the workspace if that will do, since no file can be renamed from one mount of a sandbox to another.
TempFolders::TempFolders(const fs::path& workspace) {
  std::error_code unusable;
  usual_ = fs::temp_directory_path(unusable);
  usual_ = unusable ? "/tmp" : fs::absolute(usual_);
  if (device_of(usual_) != device_of(workspace)) try_own_folder(folder_, usual_);
  if (!folder_) {
    fs::create_directory(workspace / "tmp");
    folder_.emplace(workspace / "tmp");
  }
  if (folder().native().size() > kLongestName) try_own_folder(shortcut_, "/tmp");
  if (shortcut_) fs::create_directory_symlink(folder(), shortcut_->path() / kLink);
}

TempFolders::Lease TempFolders::lease(const fs::path& owner) {
  const std::scoped_lock lock(mutex_);
  const std::string name = std::to_string(numbers_.emplace(owner, numbers_.size() + 1).first->second);
  return {folder() / name, (shortcut_ ? shortcut_->path() / kLink : folder()) / name};
}

}  // namespace ckptcheck
