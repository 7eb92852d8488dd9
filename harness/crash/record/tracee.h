#pragma once

#include "harness/crash/record/calls.h"

namespace ckptcheck::crash {

using syscalls::status_number;

// A thread that is stopped in one of the calls that can change a file.
class Tracee : public syscalls::StoppedCall {
 public:
  explicit Tracee(pid_t thread) : StoppedCall(thread), call_(find_call(request().number)) {}

  // Null for a call of another architecture.
  const Call* call() const { return call_; }

  // A path under /proc by which we reach what the thread means.
  fs::path locate(const Where& where) const;

 private:
  const Call* call_;
};

}  // namespace ckptcheck::crash
