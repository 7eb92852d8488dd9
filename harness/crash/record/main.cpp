#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

#include "harness/crash/record/tracer.h"

// Ends as the command that it records does.
int main(int argc, char** argv) {
  using namespace ckptcheck;
  try {
    const int status = crash::record(crash::read_orders({argv + 1, argv + argc}));
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(WTERMSIG(status), SIG_DFL);
    std::raise(WTERMSIG(status));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", crash::kRecorder, printable(error.what()));
  }
  return 2;
}
