#pragma once

#include <optional>

#include "harness/launch/janitor.h"

namespace ckptcheck {

// A folder that is removed with this object, or by a janitor if the harness is killed. Make it while no other
// thread is at work.
class OwnFolder {
 public:
  // Takes over a folder that exists.
  explicit OwnFolder(fs::path folder);
  ~OwnFolder();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  Janitor janitor_;
};

// Makes a new folder in `parent` for `own`, unless that cannot be written.
void try_own_folder(std::optional<OwnFolder>& own, const fs::path& parent);

}  // namespace ckptcheck
