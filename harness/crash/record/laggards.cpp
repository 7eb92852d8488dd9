#include "harness/crash/record/laggards.h"

#include <sys/time.h>

#include <algorithm>
#include <csignal>

#include "harness/syscalls/stopped_call.h"

namespace ckptcheck::crash {
namespace {

using syscalls::status_number;

void tick(bool on) {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) {};
  sigaction(SIGALRM, &action, nullptr);
  const timeval period{0, on ? 20'000 : 0};
  const itimerval timer{period, period};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

}  // namespace

bool Laggards::holds(pid_t thread, pid_t leader, const std::set<pid_t>& alive) {
  constexpr std::size_t kMostProcesses = 16;
  constexpr std::chrono::milliseconds kLag{250};
  const pid_t process = status_number(thread, "Tgid");
  if (process == leader || (!until_.contains(process) && until_.size() == kMostProcesses)) return false;
  if (!until_.contains(process)) {
    const bool has_older_sibling = std::any_of(alive.begin(), alive.lower_bound(process), [&](pid_t other) {
      return status_number(other, "PPid") == status_number(process, "PPid");
    });
    until_[process] = Clock::now() + (has_older_sibling ? 2 * kLag : kLag);
  }
  if (Clock::now() >= until_[process]) return false;
  held_.emplace(until_[process], thread);
  tick(true);
  return true;
}

void Laggards::release_due(std::deque<pid_t>& waiting) {
  while (!held_.empty() && held_.begin()->first <= Clock::now()) {
    waiting.push_back(held_.extract(held_.begin()).mapped());
    if (held_.empty()) tick(false);
  }
}

}  // namespace ckptcheck::crash
