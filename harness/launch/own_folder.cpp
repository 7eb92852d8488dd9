#include "harness/launch/own_folder.h"

#include <unistd.h>

#include "harness/formats/disk.h"

namespace ckptcheck {

OwnFolder::OwnFolder(fs::path folder)
    : path_(std::move(folder)), janitor_([this] { discard_folder(path_); }) {}

OwnFolder::~OwnFolder() { discard_folder(path_); }

void try_own_folder(std::optional<OwnFolder>& own, const fs::path& parent) {
  if (access(parent.c_str(), W_OK | X_OK) == 0 && !is_disk_full(parent))
    own.emplace(make_unique_folder(fs::canonical(parent) / "ckptcheck-"));
}

}  // namespace ckptcheck
