// Runs a command as on a stricter machine: forbid [WHAT]... -- COMMAND...
// WHAT is namespaces, mounts, ptrace, landlock, root, or new_calls for those that Linux 4.18 lacks. A default
// container forbids namespaces. Ubuntu 24.04 lets a user make one, and forbids its mounts.

#include <sched.h>
#include <seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace {

constexpr int kCannot = 77;

// The same user, under another number and with no capability after the exec.
bool give_up_root() {
  const std::string user = "1000 " + std::to_string(geteuid()) + " 1";
  const std::string group = "1000 " + std::to_string(getegid()) + " 1";
  return unshare(CLONE_NEWUSER) == 0 && (std::ofstream("/proc/self/setgroups") << "deny" << std::flush) &&
         (std::ofstream("/proc/self/uid_map") << user << std::flush) &&
         (std::ofstream("/proc/self/gid_map") << group << std::flush);
}

// Since Linux 5.1, a new call has the same number on every architecture.
void forbid_new_calls(scmp_filter_ctx filter) {
  constexpr int kFirst = 424;
  constexpr int kLast = 511;
  constexpr scmp_datum_t kGetSyscallInfo = 0x420e;  // the first newer request of ptrace
  for (int call = kFirst; call <= kLast; ++call) seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), call, 0);
  const scmp_arg_cmp is_newer{0, SCMP_CMP_GE, kGetSyscallInfo, 0};
  seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EIO), SYS_ptrace, 1, &is_newer);
}

}  // namespace

int main(int argc, char** argv) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  const auto forbid = [&](int call, int error) { seccomp_rule_add(filter, SCMP_ACT_ERRNO(error), call, 0); };
  int next = 1;
  for (std::string word; next < argc && (word = argv[next++]) != "--";) {
    if (word == "namespaces") forbid(SYS_unshare, EPERM);
    if (word == "mounts") forbid(SYS_mount, EACCES);
    if (word == "ptrace") {
      forbid(SYS_ptrace, EPERM);
      setenv("LSAN_OPTIONS", "detect_leaks=0", 1);  // LeakSanitizer aborts if it cannot trace its own process
    }
    if (word == "landlock") forbid(SYS_landlock_create_ruleset, ENOSYS);
    if (word == "new_calls") forbid_new_calls(filter);
    if (word == "root" && geteuid() == 0 && !give_up_root()) return kCannot;
  }
  const int loaded = seccomp_load(filter);
  seccomp_release(filter);
  if (next == argc || loaded != 0) return kCannot;
  execvp(argv[next], argv + next);
  std::perror(argv[next]);
  return 127;
}
