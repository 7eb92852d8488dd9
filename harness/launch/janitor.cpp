#include "harness/launch/janitor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

namespace ckptcheck {
namespace {

// Nobody writes to it, so a read returns only when all who could are gone.
const std::array<int, 2>& silent_pipe() {
  static const std::array<int, 2> kEnds = [] {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_system_call("ckptcheck", "cannot make a pipe");
    return ends;
  }();
  return kEnds;
}

pid_t start_janitor(const std::function<void()>& clean_up) {
  const auto [reading, writing] = silent_pipe();
  const pid_t child = fork();
  if (child != 0) return child;
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  setpgid(0, 0);
  prctl(PR_SET_NAME, "janitor");
  close(writing);
  if (char nothing = 0; read(reading, &nothing, 1) == 0) clean_up();
  _exit(0);
}

}  // namespace

// Without a process to spare there is no janitor, and the first run will say what is lacking.
Janitor::Janitor(const std::function<void()>& clean_up) : process_(start_janitor(clean_up)) {}

Janitor::~Janitor() {
  if (process_ < 0) return;
  kill(process_, SIGKILL);
  while (waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

int lifeline() { return silent_pipe()[1]; }

}  // namespace ckptcheck
