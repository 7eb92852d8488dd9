#pragma once

#include <chrono>
#include <cstdio>

#include "harness/tree/parallel.h"

namespace ckptcheck {

// Shows on a terminal's last line how far a read has come, once it has taken a while. The line is erased when
// this is destroyed.
class ReadProgress {
 public:
  explicit ReadProgress(std::FILE* stream, std::chrono::milliseconds delay = std::chrono::milliseconds(200))
      : stream_(stream), next_(Clock::now() + delay) {}
  ReadProgress(const ReadProgress&) = delete;
  ReadProgress& operator=(const ReadProgress&) = delete;
  ~ReadProgress();

  Meter meter(std::string activity);

 private:
  using Clock = std::chrono::steady_clock;

  std::FILE* stream_;
  Clock::time_point next_;
  bool shown_ = false;
};

}  // namespace ckptcheck
