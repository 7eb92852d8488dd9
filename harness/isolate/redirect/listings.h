#pragma once

#include <optional>

#include "harness/isolate/view.h"
#include "harness/syscalls/stopped_call.h"

namespace ckptcheck::isolate {

// Answers getdents64 for the folders in which a run has made or removed something.
class Listings {
 public:
  struct Piece {
    std::string records;
    std::uint64_t position;  // to which the descriptor must be moved
  };

  // Nothing if the kernel's own answer is right. A listing is taken when it is first read, as POSIX allows.
  std::optional<Piece> next(const syscalls::StoppedCall& stop, const Entry& folder, const View& view);

 private:
  struct Listing {
    std::string folder;
    std::vector<std::pair<std::string, View::Listed>> entries;
  };

  std::map<std::pair<pid_t, int>, Listing> open_;  // by process and descriptor
};

}  // namespace ckptcheck::isolate
