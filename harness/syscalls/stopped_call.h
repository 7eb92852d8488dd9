#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>

#include "harness/formats/file.h"

namespace ckptcheck::syscalls {

inline constexpr int kNoArgument = -1;

// Which arguments name a file: a descriptor, a path, or a path from a folder's descriptor.
struct Where {
  int descriptor = kNoArgument;
  int path = kNoArgument;
};

struct Request {
  int number = -1;
  std::array<std::uint64_t, 6> arguments{};
};

// A thread that is stopped in a system call. It may be killed at any time, and then these throw an Error.
class StoppedCall {
 public:
  // At a filter's stop.
  explicit StoppedCall(pid_t thread);

  pid_t thread() const { return thread_; }
  // Its number is negative for a call of another architecture.
  const Request& request() const { return request_; }
  std::uint64_t argument(int index) const { return index == kNoArgument ? 0 : request_.arguments.at(index); }
  std::uint16_t filter_mark() const { return filter_mark_; }
  std::uint64_t stack_pointer() const { return stack_pointer_; }

  std::uint64_t word_at(std::uint64_t address) const;
  std::string text_at(std::uint64_t address, std::size_t longest = kLongestPath) const;
  void write_at(std::uint64_t address, std::string_view bytes) const;

  // A path under /proc by which we reach an open file of the thread, or for AT_FDCWD its working folder.
  fs::path descriptor(std::int64_t number) const;

  struct Opened {
    std::uint64_t position = 0;
    int flags = 0;
  };
  Opened opened(int descriptor) const;

  // Has the call return this value, which is negative for an error, and do nothing.
  void answer(std::int64_t value) const;
  // Has the kernel carry out another request. The program expects its registers back, so `restore` them.
  void replace(const Request& request) const;

  // These are for the call's exit.
  std::int64_t result() const;
  void restore(std::int64_t result) const;

 private:
  static constexpr std::size_t kLongestPath = 4096;

  pid_t thread_;
  Request request_;
  std::uint16_t filter_mark_ = 0;
  std::uint64_t stack_pointer_ = 0;
};

// A field of /proc/THREAD/status, or 0 if the thread is gone.
pid_t status_number(pid_t thread, const std::string& field);

}  // namespace ckptcheck::syscalls
