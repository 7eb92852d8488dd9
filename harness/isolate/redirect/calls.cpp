#include "harness/isolate/redirect/calls.h"

#include <fcntl.h>

#include <map>

namespace ckptcheck::isolate {
namespace {

using enum Call::Kind;
using enum Call::Links;

constexpr Where kPath{kNoArgument, 0};
constexpr Where kSecondPath{kNoArgument, 1};
constexpr Where kAt{0, 1};

// Newer than some releases of libseccomp. They have the same number on every architecture.
constexpr int kFchmodat2 = 452;
constexpr int kSetxattrat = 463;
constexpr int kRemovexattrat = 466;
constexpr int kFileSetattr = 469;

std::vector<Call> named_calls() {
  return {{"stat", kStatus, kPath},
          {"lstat", kStatus, kPath, kNotFollowed},
          {"newfstatat", kStatus, kAt, kByFlag, 3},
          {"statx", kStatus, kAt, kByFlag, 2},
          {"statfs", kLook, kPath},
          {"access", kLook, kPath},
          {"faccessat", kLook, kAt},
          {"faccessat2", kLook, kAt, kByFlag, 3},
          {"getxattr", kLook, kPath},
          {"lgetxattr", kLook, kPath, kNotFollowed},
          {"listxattr", kLook, kPath},
          {"llistxattr", kLook, kPath, kNotFollowed},
          {"inotify_add_watch", kLook, kSecondPath},
          {"chdir", kLook, kPath},
          {"execve", kLook, kPath},
          {"execveat", kLook, kAt, kByFlag, 4},
          {"readlink", kReadLink, kPath, kNotFollowed},
          {"readlinkat", kReadLink, kAt, kNotFollowed},
          {"open", kOpen, kPath, kFollowed, 1},
          {"openat", kOpen, kAt, kFollowed, 2},
          {"creat", kOpen, kPath},
          {"openat2", kOpenHow, kAt, kFollowed, 2},
          {"truncate", kChange, kPath},
          {"chmod", kChange, kPath},
          {"fchmodat", kChange, kAt},
          {"chown", kChange, kPath},
          {"lchown", kChange, kPath, kNotFollowed},
          {"fchownat", kChange, kAt, kByFlag, 4},
          {"utime", kChange, kPath},
          {"utimes", kChange, kPath},
          {"futimesat", kChange, kAt},
          {"utimensat", kChange, kAt, kByFlag, 3},
          {"setxattr", kChange, kPath},
          {"lsetxattr", kChange, kPath, kNotFollowed},
          {"removexattr", kChange, kPath},
          {"lremovexattr", kChange, kPath, kNotFollowed},
          {.name = "fchmod", .kind = kChange, .first = {0}, .by_path = "fchmodat"},
          {.name = "fchown", .kind = kChange, .first = {0}, .by_path = "fchownat"},
          {.name = "fsetxattr", .kind = kChange, .first = {0}, .by_path = "setxattr"},
          {.name = "fremovexattr", .kind = kChange, .first = {0}, .by_path = "removexattr"},
          {"mkdir", kMake, kPath, kNotFollowed},
          {"mkdirat", kMake, kAt, kNotFollowed},
          {"mknod", kMake, kPath, kNotFollowed},
          {"mknodat", kMake, kAt, kNotFollowed},
          {"symlink", kMake, kSecondPath, kNotFollowed},
          {"symlinkat", kMake, {1, 2}, kNotFollowed},
          {"unlink", kRemove, kPath, kNotFollowed},
          {"rmdir", kRemove, kPath, kNotFollowed},
          {"unlinkat", kRemove, kAt, kNotFollowed, 2},
          {"rename", kRename, kPath, kNotFollowed, kNoArgument, kSecondPath},
          {"renameat", kRename, kAt, kNotFollowed, kNoArgument, {2, 3}},
          {"renameat2", kRename, kAt, kNotFollowed, 4, {2, 3}},
          {"link", kLink, kPath, kNotFollowed, kNoArgument, kSecondPath},
          {"linkat", kLink, kAt, kNotFollowed, 4, {2, 3}},
          {"bind", kBind},
          {"connect", kConnect},
          {"getdents64", kList},
          {"getcwd", kWorkingFolder},
          {"io_uring_setup", kRing},
          {"open_by_handle_at", kRefused},
          {"chroot", kRefused},
          {"pivot_root", kRefused},
          {"mount", kRefused},
          {"move_mount", kRefused}};
}

// By number. Those that this architecture lacks are left out.
const std::map<int, Call>& calls() {
  static const std::map<int, Call> kCalls = [] {
    std::map<int, Call> all{{kFchmodat2, {"fchmodat2", kChange, kAt, kByFlag, 3}},
                            {kSetxattrat, {"setxattrat", kRefused}},
                            {kRemovexattrat, {"removexattrat", kRefused}},
                            {kFileSetattr, {"file_setattr", kRefused}}};
    for (const Call& call : named_calls()) {
      if (const int number = syscalls::number_of(call.name); number >= 0) all.emplace(number, call);
    }
    return all;
  }();
  return kCalls;
}

}  // namespace

const Call* find_call(int number) {
  const auto found = calls().find(number);
  return found != calls().end() ? &found->second : nullptr;
}

syscalls::Filter make_filter() {
  syscalls::Filter filter(0);
  for (const auto& [number, call] : calls()) {
    // With AT_EMPTY_PATH these are fstat, which needs no help and is very common.
    if ((call.kind == kLook || call.kind == kStatus) && call.links == kByFlag) {
      filter.stop_at(number, {{call.flags, AT_EMPTY_PATH, 0}});
    } else {
      filter.stop_at(number);
    }
  }
  return filter;
}

}  // namespace ckptcheck::isolate
