#include "harness/launch/subreaper.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "harness/launch/janitor.h"
#include "harness/launch/srun.h"

namespace ckptcheck {
namespace {

using Kind = Exit::Kind;

// The first news has only the leader, and the second says how the command ended.
struct News {
  pid_t leader = 0;
  Kind kind = Kind::kExited;
  int code = 0;
};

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

// Lives in a fork of the harness, whose other threads may have held locks, so nothing here allocates.
struct Reaping {
  const Launch& launch;
  char* const* command;
  char* const* epilogue;
  char* const* environment;
  int lifeline;
  int line = -1;

  [[noreturn]] void run() const {
    sigset_t signals;
    sigset_t usual;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, &usual);
    setpgid(0, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "subreaper");  // `killall ckptcheck` must leave it to do its work
    close_private_descriptors();
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    const int deaths = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    const pid_t leader = deaths < 0 ? -1 : fork();
    if (leader < 0) give_up();
    if (leader == 0) become_command(usual);
    setpgid(leader, leader);
    tell({leader});
    bool told = false;
    std::array<pollfd, 2> events{{{line, POLLRDHUP}, {deaths, POLLIN}}};
    while (events[0].revents == 0) {
      poll(events.data(), events.size(), -1);
      drain(deaths);
      told = told || reap_all_but(leader);
    }
    end_sruns_below(getpid());
    killpg(leader, SIGKILL);
    kill_descendants(deaths);
    if (epilogue[0] != nullptr) run_epilogue(usual);
    _exit(0);
  }

 private:
  void tell(const News& news) const { send(line, &news, sizeof news, MSG_NOSIGNAL); }

  [[noreturn]] void give_up() const {
    tell({0, Kind::kNotStarted, errno});
    _exit(1);
  }

  static void drain(int deaths) {
    signalfd_siginfo death{};
    while (read(deaths, &death, sizeof death) > 0) {
    }
  }

  // As an exec would. Another subreaper could not see the harness die while this one held its line.
  void close_private_descriptors() const {
    for_each_number_in("/proc/self/fd", [this](int descriptor, int listing) {
      const bool needed = descriptor == line || descriptor == lifeline || descriptor == listing;
      if (!needed && (fcntl(descriptor, F_GETFD) & FD_CLOEXEC) != 0) close(descriptor);
    });
  }

  [[noreturn]] void become_command(const sigset_t& mask) const {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    char go = 0;
    if (read(line, &go, 1) == 1 && open_as(STDIN_FILENO, "/dev/null", O_RDONLY) &&
        open_as(STDOUT_FILENO, launch.log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND) &&
        dup2(STDOUT_FILENO, STDERR_FILENO) >= 0 && chdir(launch.folder.c_str()) == 0 &&
        sigprocmask(SIG_SETMASK, &mask, nullptr) == 0) {
      execvpe(command[0], command, environment);
    }
    give_up();
  }

  void run_epilogue(const sigset_t& mask) const {
    const pid_t child = fork();
    if (child != 0) return void(child > 0 && waitpid(child, nullptr, 0) > 0);
    if (open_as(STDIN_FILENO, "/dev/null", O_RDONLY) && open_as(STDOUT_FILENO, "/dev/null", O_WRONLY) &&
        dup2(STDOUT_FILENO, STDERR_FILENO) >= 0 && sigprocmask(SIG_SETMASK, &mask, nullptr) == 0) {
      execvpe(epilogue[0], epilogue, environment);
    }
    _exit(1);
  }

  // True if the leader has ended. It stays unreaped, so that its number names its group and nobody else's.
  bool reap_all_but(pid_t leader) const {
    while (true) {
      siginfo_t dead{};
      if (waitid(P_ALL, 0, &dead, WEXITED | WNOHANG | WNOWAIT) != 0 || dead.si_pid == 0) return false;
      if (dead.si_pid == leader) {
        tell({0, dead.si_code == CLD_EXITED ? Kind::kExited : Kind::kSignalled, dead.si_status});
        return true;
      }
      waitpid(dead.si_pid, nullptr, 0);
    }
  }

  // Each one that dies leaves its own children to the subreaper. One that is stuck in the kernel, or that
  // belongs to another user, cannot be helped.
  static void kill_descendants(int deaths) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (std::chrono::steady_clock::now() < deadline) {
      drain(deaths);
      pid_t reaped = 0;
      while ((reaped = waitpid(-1, nullptr, WNOHANG)) > 0) {
      }
      if (reaped < 0 || !kill_children()) return;
      pollfd death{deaths, POLLIN};
      poll(&death, 1, 100);
    }
  }

  static bool kill_children() {
    bool any = false;
    for_each_number_in("/proc", [&any, self = getpid()](pid_t process, int /*listing*/) {
      const std::optional<Kinship> kin = kinship_of(process);
      if (kin && kin->parent == self && kill(process, SIGKILL) == 0) any = true;
    });
    return any;
  }
};

}  // namespace

Subreaper::Subreaper(const Launch& launch) {
  Words command = launch.command;
  Words epilogue = launch.epilogue;
  Words environment = environment_for(launch);
  const std::vector<char*> last_arguments = pointers_to(epilogue);
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> variables = pointers_to(environment);
  Reaping reaping{launch, arguments.data(), last_arguments.data(), variables.data(), lifeline()};
  std::array<int, 2> line{-1, -1};
  const pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, line.data()) == 0 ? fork() : -1;
  reaping.line = line[1];
  if (child == 0) reaping.run();
  if (child < 0) exit_ = {Kind::kNotStarted, errno};
  if (line[1] >= 0) close(line[1]);
  line_ = line[0];
  if (child < 0) return;
  process_ = child;
  receive();
}

Subreaper::~Subreaper() {
  if (line_ < 0) return;
  shutdown(line_, SHUT_WR);
  while (process_ > 0 && waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
  }
  close(line_);
}

void Subreaper::start() const { send(line_, "", 1, MSG_NOSIGNAL); }

void Subreaper::receive() {
  News news;
  ssize_t count = 0;
  while ((count = recv(line_, &news, sizeof news, MSG_WAITALL)) < 0 && errno == EINTR) {
  }
  if (count <= 0) {
    exit_ = {Kind::kSignalled, SIGKILL};  // with its subreaper
  } else if (news.leader != 0) {
    leader_ = news.leader;
  } else {
    exit_ = {news.kind, news.code};
  }
}

std::optional<Exit> Subreaper::wait(std::chrono::duration<double> patience) {
  const auto [seconds, nanoseconds] =
      std::lldiv(std::chrono::round<std::chrono::nanoseconds>(patience).count(), std::nano::den);
  const timespec limit{seconds, nanoseconds};
  pollfd news{line_, POLLIN};
  if (!exit_ && ppoll(&news, 1, &limit, nullptr) > 0) receive();
  return exit_;
}

}  // namespace ckptcheck
