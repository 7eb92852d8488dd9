#include "harness/isolate/user_namespace.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <memory>

namespace ckptcheck::isolate {
namespace {

std::string identity_map(const std::string& file, unsigned own) {
  if (geteuid() != 0) return fmt::format("{0} {0} 1\n", own);
  std::string map;
  std::ifstream ranges("/proc/self/" + file);
  for (std::string first, outside, count; ranges >> first >> outside >> count;)
    map += fmt::format("{0} {0} {1}\n", first, count);
  return map;
}

void dismiss(const pid_t* child) {
  kill(*child, SIGKILL);
  while (waitpid(*child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

// Only a process outside a namespace may map more than one id, so a child makes it and waits.
UserNamespace::UserNamespace() {
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (unshare(CLONE_NEWUSER) != 0) _exit(errno);
    while (true) raise(SIGSTOP);
  }
  siginfo_t news{};
  if (child < 0 || TEMP_FAILURE_RETRY(waitid(P_PID, child, &news, WEXITED | WSTOPPED | WNOWAIT)) != 0)
    fail_system_call("user namespace", "cannot make one");
  const std::unique_ptr<const pid_t, void (*)(const pid_t*)> waiting(&child, dismiss);
  if (news.si_code != CLD_STOPPED) {
    errno = news.si_code == CLD_EXITED ? news.si_status : EPERM;
    fail_system_call("user namespace", "cannot make one");
  }
  const fs::path process = fmt::format("/proc/{}", child);
  if (geteuid() != 0) write_file(process / "setgroups", "deny");
  write_file(process / "uid_map", identity_map("uid_map", geteuid()));
  write_file(process / "gid_map", identity_map("gid_map", getegid()));
  descriptor_ = open((process / "ns/user").c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail_system_call("user namespace", "cannot open");
}

UserNamespace::~UserNamespace() { close(descriptor_); }

fs::path UserNamespace::path() const { return fmt::format("/proc/{}/fd/{}", getpid(), descriptor_); }

bool UserNamespace::knows_owner_of(const fs::path& path) {
  struct stat status{};
  return geteuid() == 0 || lstat(path.c_str(), &status) != 0 ||
         (status.st_uid == geteuid() && status.st_gid == getegid());
}

}  // namespace ckptcheck::isolate
