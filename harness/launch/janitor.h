#pragma once

#include <sys/types.h>

#include "harness/formats/file.h"

namespace ckptcheck {

// A process that removes a folder if the harness dies before this object does, as by SIGKILL. Make it while
// no other thread is at work.
class Janitor {
 public:
  explicit Janitor(const fs::path& folder);
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;
  ~Janitor();

 private:
  pid_t process_;
};

// A descriptor that the harness holds. A janitor also waits for each fork that has kept it open.
int lifeline();

}  // namespace ckptcheck
