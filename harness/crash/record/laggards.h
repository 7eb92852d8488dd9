#pragma once

#include <sys/types.h>

#include <chrono>
#include <deque>
#include <map>
#include <set>

namespace ckptcheck::crash {

// Ranks that happen to finish in a safe order would hide a missing barrier. So the later a process was
// started, the longer it is held, and the first rank, which usually marks a checkpoint complete, runs ahead.
class Laggards {
 public:
  // True if the thread must wait for `release_due`. While one does, SIGALRM interrupts waitpid.
  bool holds(pid_t thread, pid_t leader, const std::set<pid_t>& alive);
  void release_due(std::deque<pid_t>& waiting);

 private:
  using Clock = std::chrono::steady_clock;

  std::map<pid_t, Clock::time_point> until_;
  std::multimap<Clock::time_point, pid_t> held_;
};

}  // namespace ckptcheck::crash
