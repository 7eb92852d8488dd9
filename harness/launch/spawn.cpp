#include "harness/launch/spawn.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace ckptcheck {
namespace {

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

bool open_as(int descriptor, const char* path, int flags) {
  const int opened = open(path, flags, 0666);
  return opened == descriptor || (opened >= 0 && dup2(opened, descriptor) >= 0 && close(opened) == 0);
}

// Other threads may hold locks, so nothing here allocates. The parent's first byte lets it go on, and it
// answers only with an errno.
[[noreturn]] void become(const Launch& launch, char* const* command, char* const* environment, int line) {
  char go = 0;
  if (read(line, &go, 1) == 1 && open_as(STDIN_FILENO, "/dev/null", O_RDONLY) &&
      open_as(STDOUT_FILENO, launch.log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND) &&
      dup2(STDOUT_FILENO, STDERR_FILENO) >= 0 && chdir(launch.folder.c_str()) == 0) {
    execvpe(command[0], command, environment);
  }
  const int error = errno;
  send(line, &error, sizeof error, MSG_NOSIGNAL);
  _exit(1);
}

}  // namespace

int spawn(const Launch& launch, pid_t& child, const std::function<void()>& before_start) {
  Words command = launch.command;
  Words environment = environment_for(launch);
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> variables = pointers_to(environment);
  std::array<int, 2> line{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, line.data()) != 0) return errno;
  child = fork();
  if (child == 0) {
    close(line[0]);
    become(launch, arguments.data(), variables.data(), line[1]);
  }
  int error = child < 0 ? errno : 0;
  close(line[1]);
  if (child > 0) {
    setpgid(child, child);
    before_start();
    send(line[0], "", 1, MSG_NOSIGNAL);
    if (recv(line[0], &error, sizeof error, MSG_WAITALL) > 0) waitpid(child, nullptr, 0);
  }
  close(line[0]);
  return error;
}

}  // namespace ckptcheck
