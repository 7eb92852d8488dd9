#include "harness/launch/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

namespace ckptcheck {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// A launcher such as torchrun needs a moment after SIGTERM to end workers that are in other groups.
constexpr Seconds kGrace{2};

std::atomic<int> interrupted_by{0};

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

Words environment_for(const Launch& launch) {
  Words entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!launch.environment.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : launch.environment) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

// Returns 0 or an errno.
int spawn(const Launch& launch, pid_t& child) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, launch.log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0666);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, launch.folder.c_str());
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  Words command = launch.command;
  Words environment = environment_for(launch);
  const int error = posix_spawnp(&child, command.front().c_str(), &actions, &attributes,
                                 pointers_to(command).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

// Leaves the child unreaped, so that its number still names its group and nobody else's.
bool wait_for(pid_t child, Seconds limit, bool heed_interrupts) {
  const auto start = Clock::now();
  while (true) {
    siginfo_t info{};
    const int result = waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT);
    if (result == 0 ? info.si_pid != 0 : errno != EINTR) return true;
    const Seconds waited = Clock::now() - start;
    if (waited > limit || (heed_interrupts && interrupted_by != 0)) return false;
    std::this_thread::sleep_for(std::clamp(waited / 16, Seconds(0.0005), Seconds(0.02)));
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
    case Kind::kInterrupted:
      break;
  }
  return "was interrupted";
}

Exit run_process(const Launch& launch) {
  using Kind = Exit::Kind;
  if (interrupted_by != 0) return {Kind::kInterrupted};
  pid_t child = 0;
  if (const int error = spawn(launch, child); error != 0) return {Kind::kNotStarted, error};
  const bool finished = wait_for(child, Seconds(launch.timeout), true);
  if (!finished) {
    killpg(child, SIGTERM);
    wait_for(child, kGrace, false);
  }
  killpg(child, SIGKILL);
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_system_call(launch.command.front(), "cannot learn how it ended");
  }
  if (!finished) return {interrupted_by != 0 ? Kind::kInterrupted : Kind::kTimedOut};
  return WIFEXITED(status) ? Exit{Kind::kExited, WEXITSTATUS(status)}
                           : Exit{Kind::kSignalled, WTERMSIG(status)};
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
