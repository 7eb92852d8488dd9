#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "harness/isolate/overlays.h"
#include "harness/supervisor/tracer.h"

namespace ckptcheck::supervisor {
namespace {

constexpr int kNotStarted = 127;

[[noreturn]] void become_command(const Options& options) {
  Words command = options.command;
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  std::vector<char*> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.push_back(*entry);
  variables.push_back(nullptr);
  if (!options.search_path.empty()) setenv("PATH", options.search_path.c_str(), 1);
  execvpe(arguments[0], arguments.data(), variables.data());
  const int error = errno;
  std::perror(arguments[0]);
  if (options.sandbox) leave_obstacle(options.sandbox->layer, {error});
  _exit(kNotStarted);
}

int supervise(const Options& options) {
  int status = 0;
  try {
    const bool has_overlays = options.sandbox && options.sandbox->means == isolate::Means::kOverlays;
    if (has_overlays) isolate::enter_overlays(*options.sandbox);
    if (!options.recording && (has_overlays || !options.sandbox)) become_command(options);
    status = trace(options, [&] { become_command(options); });
  } catch (const std::exception& error) {
    if (options.sandbox) leave_obstacle(options.sandbox->layer, {0, error.what()});
    throw;
  }
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(WTERMSIG(status), SIG_DFL);
  std::raise(WTERMSIG(status));
  return 128 + WTERMSIG(status);
}

}  // namespace
}  // namespace ckptcheck::supervisor

int main(int argc, char** argv) {
  using namespace ckptcheck;
  try {
    return supervisor::supervise(supervisor::read_options({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", supervisor::kProgram, printable(error.what()));
  }
  return 2;
}
