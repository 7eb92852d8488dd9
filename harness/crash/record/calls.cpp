#include "harness/crash/record/calls.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/mman.h>

#include <map>
#include <vector>

namespace ckptcheck::crash {
namespace {

using enum Call::Kind;
using syscalls::has_bits;

constexpr Where path(int index) { return {kNoArgument, index}; }

// By number. Those that this architecture lacks are left out.
const std::map<int, Call>& calls() {
  static const std::map<int, Call> kCalls = [] {
    std::map<int, Call> all;
    for (const Call& call : std::vector<Call>{{"open", kOpen, path(0), {}, 1},
                                              {"openat", kOpen, {0, 1}, {}, 2},
                                              {"creat", kOpen, path(0)},
                                              {"openat2", kOpenHow, {0, 1}, {}, 2},
                                              {"write", kWrite, {0}},
                                              {"writev", kWrite, {0}},
                                              {"sendfile", kWrite, {0}},
                                              {"pwrite64", kWrite, {0}, {}, 3},
                                              {"pwritev", kWrite, {0}, {}, 3},
                                              {"pwritev2", kWrite, {0}, {}, 3},
                                              {"copy_file_range", kCopy, {2}, {}, 3},
                                              {"splice", kCopy, {2}, {}, 3},
                                              {"truncate", kResize, path(0), {}, 1},
                                              {"ftruncate", kResize, {0}, {}, 1},
                                              {"fallocate", kAllocate, {0}, {}, 1},
                                              {"ioctl", kClone, {0}},
                                              {"chmod", kSetMode, path(0), {}, 1},
                                              {"fchmod", kSetMode, {0}, {}, 1},
                                              {"fchmodat", kSetMode, {0, 1}, {}, 2},
                                              {"fsync", kSync, {0}},
                                              {"fdatasync", kSync, {0}},
                                              {"sync", kSyncAll},
                                              {"syncfs", kSyncAll, {0}},
                                              {"mkdir", kMakeFolder, path(0)},
                                              {"mkdirat", kMakeFolder, {0, 1}},
                                              {"symlink", kSymlink, path(1), {}, 0},
                                              {"symlinkat", kSymlink, {1, 2}, {}, 0},
                                              {"link", kLink, path(0), path(1)},
                                              {"linkat", kLink, {0, 1}, {2, 3}, 4},
                                              {"unlink", kRemove, path(0)},
                                              {"rmdir", kRemove, path(0)},
                                              {"unlinkat", kRemove, {0, 1}, {}, 2},
                                              {"rename", kRename, path(0), path(1)},
                                              {"renameat", kRename, {0, 1}, {2, 3}},
                                              {"renameat2", kRename, {0, 1}, {2, 3}, 4},
                                              {"mmap", kMap, {4}},
                                              {"io_uring_setup", kQueue},
                                              {"io_uring_enter", kQueue},
                                              {"io_submit", kQueue}}) {
      if (const int number = syscalls::number_of(call.name); number >= 0) all.emplace(number, call);
    }
    return all;
  }();
  return kCalls;
}

// The call stops if all the conditions of one rule hold.
std::vector<std::vector<syscalls::Condition>> rules_for(const Call& call) {
  constexpr std::uint64_t kLowWord = 0xffffffff;
  if (call.kind == kOpen && call.extra != kNoArgument)
    return {
        {has_bits(call.extra, O_CREAT)}, {has_bits(call.extra, O_TRUNC)}, {has_bits(call.extra, O_TMPFILE)}};
  if (call.kind == kMap) return {{has_bits(2, PROT_WRITE), has_bits(3, MAP_SHARED)}};
  if (call.kind == kClone) return {{{1, kLowWord, FICLONE}}, {{1, kLowWord, FICLONERANGE}}};
  return {{}};
}

}  // namespace

const Call* find_call(int number) {
  const auto found = calls().find(number);
  return found != calls().end() ? &found->second : nullptr;
}

syscalls::Filter make_filter() {
  syscalls::Filter filter(kFilterMark);
  for (const auto& [number, call] : calls()) {
    for (const std::vector<syscalls::Condition>& rule : rules_for(call)) filter.stop_at(number, rule);
  }
  return filter;
}

}  // namespace ckptcheck::crash
