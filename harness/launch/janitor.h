#pragma once

#include <sys/types.h>

#include <functional>

#include "harness/formats/file.h"

namespace ckptcheck {

// A process that cleans up if the harness dies before this object does, as by SIGKILL. Make it while
// no other thread is at work.
class Janitor {
 public:
  explicit Janitor(const std::function<void()>& clean_up);
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;
  ~Janitor();

 private:
  pid_t process_;
};

// A descriptor that the harness holds. A janitor also waits for each fork that has kept it open.
int lifeline();

}  // namespace ckptcheck
