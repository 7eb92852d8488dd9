#pragma once

#include <sys/types.h>

#include <array>

#include "harness/crash/record/calls.h"

namespace ckptcheck::crash {

// A thread that is stopped in a system call. It may be killed at any time, and then these throw an Error.
class Tracee {
 public:
  // At the filter's stop.
  explicit Tracee(pid_t thread);

  pid_t thread() const { return thread_; }
  const Call* call() const { return call_; }
  std::uint64_t argument(int index) const { return index == kNoArgument ? 0 : arguments_.at(index); }

  std::uint64_t word_at(std::uint64_t address) const;
  std::string text_at(std::uint64_t address) const;

  // Paths under /proc by which we reach what the thread means.
  fs::path descriptor(std::int64_t number) const;
  fs::path locate(const Where& where) const;

  struct Opened {
    std::uint64_t position = 0;
    int flags = 0;
  };
  Opened opened(const Where& where) const;

  // Has the call return this error, and do nothing.
  void refuse(int error) const;
  void set_third_argument(std::uint64_t value) const;

  // At the call's exit. Negative for an error.
  std::int64_t result() const;

 private:
  pid_t thread_;
  const Call* call_ = nullptr;
  std::array<std::uint64_t, 6> arguments_{};
};

// A field of /proc/THREAD/status, or 0 if the thread is gone.
pid_t status_number(pid_t thread, const std::string& field);

}  // namespace ckptcheck::crash
