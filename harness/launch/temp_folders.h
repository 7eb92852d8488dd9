#pragma once

#include <map>
#include <mutex>

#include "harness/launch/own_folder.h"

namespace ckptcheck {

// The TMPDIR of each run. They are on the file system of the usual one, since that decides whether a move
// into {out} is atomic. Make this while no other thread is at work; it is then thread-safe.
class TempFolders {
 public:
  // An empty folder, until this object goes.
  class Lease {
   public:
    Lease(fs::path folder, fs::path name);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    // For TMPDIR. It is short, since Python puts sockets there, whose paths may have only 107 bytes.
    const fs::path& name() const { return name_; }

   private:
    fs::path folder_;
    fs::path name_;
  };

  explicit TempFolders(const fs::path& workspace);

  // The runs of one `owner`, which go one at a time, get the same path.
  Lease lease(const fs::path& owner);

  const fs::path& folder() const { return folder_->path(); }
  const fs::path& usual() const { return usual_; }

 private:
  fs::path usual_;
  std::optional<OwnFolder> folder_;
  std::optional<OwnFolder> shortcut_;
  std::mutex mutex_;
  std::map<fs::path, std::size_t> numbers_;
};

}  // namespace ckptcheck
