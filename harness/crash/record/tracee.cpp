#include "harness/crash/record/tracee.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <fstream>

#include "harness/tree/error.h"

namespace ckptcheck::crash {
namespace {

__ptrace_syscall_info stop_of(pid_t thread) {
  __ptrace_syscall_info info{};
  if (ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof info, &info) <= 0)
    fail_system_call("ptrace", "cannot read a call, which needs Linux 5.3");
  return info;
}

template <typename Registers, typename Change>
void change_registers(pid_t thread, long set, Change change) {
  Registers registers{};
  iovec place{&registers, sizeof registers};
  if (ptrace(PTRACE_GETREGSET, thread, set, &place) != 0) fail_system_call("ptrace", "cannot read registers");
  change(registers);
  if (ptrace(PTRACE_SETREGSET, thread, set, &place) != 0) fail_system_call("ptrace", "cannot set registers");
}

}  // namespace

Tracee::Tracee(pid_t thread) : thread_(thread) {
  const __ptrace_syscall_info info = stop_of(thread);
  call_ = find_call(info.arch, info.seccomp.nr);
  std::copy_n(info.seccomp.args, arguments_.size(), arguments_.begin());
}

std::uint64_t Tracee::word_at(std::uint64_t address) const {
  errno = 0;
  const long word = ptrace(PTRACE_PEEKDATA, thread_, address, nullptr);
  if (errno != 0) fail_system_call("ptrace", "cannot read memory");
  return word;
}

// In aligned words, none of which reaches into the next page.
std::string Tracee::text_at(std::uint64_t address) const {
  constexpr std::uint64_t kWord = sizeof(std::uint64_t);
  std::string text;
  for (std::uint64_t at = address - address % kWord; text.size() < PATH_MAX; at += kWord) {
    const auto letters = std::bit_cast<std::array<char, kWord>>(word_at(at));
    for (std::uint64_t i = at < address ? address - at : 0; i < kWord; ++i) {
      if (letters.at(i) == '\0') return text;
      text += letters.at(i);
    }
  }
  return text;
}

fs::path Tracee::descriptor(std::int64_t number) const {
  const int descriptor = static_cast<int>(number);
  return descriptor == AT_FDCWD ? fmt::format("/proc/{}/cwd", thread_)
                                : fmt::format("/proc/{}/fd/{}", thread_, descriptor);
}

fs::path Tracee::locate(const Where& where) const {
  fs::path from = descriptor(
      where.descriptor == kNoArgument ? AT_FDCWD : static_cast<std::int64_t>(argument(where.descriptor)));
  std::string path = where.path == kNoArgument ? "" : text_at(argument(where.path));
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  if (path.empty()) return from;
  if (path.starts_with("/dev/fd/")) path.replace(0, std::string_view("/dev").size(), "/proc/self");
  for (const std::string_view own : {"/proc/self/", "/proc/thread-self/"}) {
    if (path.starts_with(own)) return fmt::format("/proc/{}/{}", thread_, path.substr(own.size()));
  }
  return path.starts_with('/') ? fs::path(fmt::format("/proc/{}/root{}", thread_, path)) : from / path;
}

Tracee::Opened Tracee::opened(const Where& where) const {
  const std::string file =
      fmt::format("/proc/{}/fdinfo/{}", thread_, static_cast<int>(argument(where.descriptor)));
  std::ifstream fields(file);
  std::string label;
  Opened opened;
  if (!(fields >> label >> opened.position >> label >> std::oct >> opened.flags))
    throw Error("{}: cannot read it", file);
  return opened;
}

std::int64_t Tracee::result() const { return stop_of(thread_).exit.rval; }

#if defined(__x86_64__)

void Tracee::refuse(int error) const {
  change_registers<user_regs_struct>(thread_, NT_PRSTATUS, [&](user_regs_struct& registers) {
    registers.orig_rax = -1;
    registers.rax = -error;
  });
}

void Tracee::set_third_argument(std::uint64_t value) const {
  change_registers<user_regs_struct>(thread_, NT_PRSTATUS,
                                     [&](user_regs_struct& registers) { registers.rdx = value; });
}

#elif defined(__aarch64__)

void Tracee::refuse(int error) const {
  change_registers<user_regs_struct>(thread_, NT_PRSTATUS,
                                     [&](user_regs_struct& registers) { registers.regs[0] = -error; });
  change_registers<int>(thread_, NT_ARM_SYSTEM_CALL, [](int& number) { number = -1; });
}

void Tracee::set_third_argument(std::uint64_t value) const {
  change_registers<user_regs_struct>(thread_, NT_PRSTATUS,
                                     [&](user_regs_struct& registers) { registers.regs[2] = value; });
}

#else

void Tracee::refuse(int /*error*/) const { throw Error("calls cannot be failed on this architecture"); }
void Tracee::set_third_argument(std::uint64_t /*value*/) const { refuse(0); }

#endif

pid_t status_number(pid_t thread, const std::string& field) {
  std::ifstream status(fmt::format("/proc/{}/status", thread));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ":")) return std::stoi(line.substr(field.size() + 1));
  }
  return 0;
}

}  // namespace ckptcheck::crash
