#include "harness/launch/process.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>

#include "harness/launch/spawn.h"

namespace ckptcheck {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// A launcher such as torchrun needs a moment after SIGTERM to end workers that are in other groups.
constexpr Seconds kGrace{2};

constexpr Seconds kNap{0.02};
constexpr Seconds kWatchfulNap{0.001};

std::atomic<int> interrupted_by{0};

// False if the time ran out, or `gives_up` said so. It leaves the child unreaped, so that its number still
// names its group and nobody else's.
bool wait_for(pid_t child, Seconds limit, const std::function<bool()>& gives_up, Seconds longest_nap = kNap) {
  const auto start = Clock::now();
  while (true) {
    siginfo_t info{};
    const int result = waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT);
    if (result == 0 ? info.si_pid != 0 : errno != EINTR) return true;
    const Seconds waited = Clock::now() - start;
    if (waited > limit || gives_up()) return false;
    std::this_thread::sleep_for(std::clamp(waited / 16, Seconds(0.0005), longest_nap));
  }
}

}  // namespace

std::string Exit::text() const {
  switch (kind) {
    case Kind::kExited:
      return fmt::format("exited with code {}", code);
    case Kind::kSignalled:
      return fmt::format("was killed by signal {} ({})", code, strsignal(code));
    case Kind::kTimedOut:
      return "did not finish in time";
    case Kind::kNotStarted:
      return "could not be started: " + std::generic_category().message(code);
    case Kind::kEnded:
      return "was ended after a save";
    case Kind::kInterrupted:
      break;
  }
  return "was interrupted";
}

Exit run_process(const Launch& launch) {
  using Kind = Exit::Kind;
  if (interrupted_by != 0) return {Kind::kInterrupted};
  ProcessTree tree;
  Launch marked = launch;
  marked.environment[ProcessTree::kMarkVariable] = tree.mark;
  bool ended = false;
  std::exception_ptr trouble;
  const auto gives_up = [&] {
    try {
      ended = launch.watch && launch.watch(tree);
    } catch (const std::exception&) {
      trouble = std::current_exception();
    }
    return ended || trouble || interrupted_by != 0;
  };
  // The watch has its first turn before the command starts, or a quick one could finish unseen.
  if (const int error = spawn(marked, tree.leader, gives_up); error != 0) return {Kind::kNotStarted, error};
  const pid_t child = tree.leader;
  const bool finished =
      wait_for(child, Seconds(launch.timeout), gives_up, launch.watch ? kWatchfulNap : kNap);
  const std::vector<pid_t> known = finished ? std::vector<pid_t>{} : tree.members();
  const std::string last_words = finished || ended ? "" : log_tail(launch.log);
  if (!finished && !ended) {
    killpg(child, SIGTERM);
    killpg(child, SIGCONT);
    wait_for(child, kGrace, [] { return false; });
  }
  tree.kill_all(known);
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_system_call(launch.command.front(), "cannot learn how it ended");
  }
  if (trouble) std::rethrow_exception(trouble);
  if (ended) return {Kind::kEnded};
  if (!finished) return {interrupted_by != 0 ? Kind::kInterrupted : Kind::kTimedOut, 0, last_words};
  return WIFEXITED(status) ? Exit{Kind::kExited, WEXITSTATUS(status)}
                           : Exit{Kind::kSignalled, WTERMSIG(status)};
}

int free_port() {
  static std::mutex mutex;
  static std::set<int> handed_out;
  constexpr std::size_t kRemembered = 1000;
  const std::scoped_lock lock(mutex);
  if (handed_out.size() > kRemembered) handed_out.clear();
  while (true) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* general = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool bound = descriptor >= 0 && bind(descriptor, general, size) == 0 &&
                       getsockname(descriptor, general, &size) == 0;
    if (descriptor >= 0) close(descriptor);
    if (!bound) fail_system_call("{port}", "cannot find a free port");
    if (handed_out.insert(ntohs(address.sin_port)).second) return ntohs(address.sin_port);
  }
}

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { interrupted_by = signal; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    struct sigaction before{};
    sigaction(signal, nullptr, &before);
    if (signal != SIGHUP || before.sa_handler != SIG_IGN)
      sigaction(signal, &action, nullptr);  // honour nohup
  }
  std::signal(SIGCHLD, SIG_DFL);  // if our parent ignored it, exit codes would be thrown away
}

int interrupt_signal() { return interrupted_by; }

std::string log_tail(const fs::path& log, std::size_t lines) {
  constexpr std::uint64_t kLongestTail = 4096;
  if (!fs::exists(log)) return "";
  const File file = File::open(log);
  const std::uint64_t size = file.size();
  std::string text(std::min(size, kLongestTail), '\0');
  file.read(size - text.size(), std::as_writable_bytes(std::span(text)));
  text.erase(text.find_last_not_of(" \r\n") + 1);
  std::size_t start = text.size();
  while (start > 0 && (text[start - 1] != '\n' || --lines > 0)) --start;
  return text.substr(start);
}

bool log_contains(const fs::path& log, std::string_view text, std::string_view unrelated) {
  std::ifstream stream(log);
  for (std::string line; std::getline(stream, line);) {
    for (auto at = line.find(unrelated); at != std::string::npos; at = line.find(unrelated, at + 1)) {
      line.replace(at, unrelated.size(), "\n");
    }
    if (line.find(text) != std::string::npos) return true;
  }
  return false;
}

}  // namespace ckptcheck
