#include "harness/crash/record/calls.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <vector>

#include "harness/tree/error.h"

namespace ckptcheck::crash {
namespace {

using enum Call::Kind;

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
      if (const int number = seccomp_syscall_resolve_name(std::string(call.name).c_str()); number >= 0)
        all.emplace(number, call);
    }
    return all;
  }();
  return kCalls;
}

scmp_arg_cmp has_bits(int argument, std::uint64_t bits) {
  return {static_cast<unsigned>(argument), SCMP_CMP_MASKED_EQ, bits, bits};
}

// The call stops if all the conditions of one rule hold.
std::vector<std::vector<scmp_arg_cmp>> rules_for(const Call& call) {
  constexpr std::uint64_t kLowWord = 0xffffffff;
  if (call.kind == kOpen && call.extra != kNoArgument)
    return {
        {has_bits(call.extra, O_CREAT)}, {has_bits(call.extra, O_TRUNC)}, {has_bits(call.extra, O_TMPFILE)}};
  if (call.kind == kMap) return {{has_bits(2, PROT_WRITE), has_bits(3, MAP_SHARED)}};
  if (call.kind == kClone)
    return {{{1, SCMP_CMP_MASKED_EQ, kLowWord, FICLONE}}, {{1, SCMP_CMP_MASKED_EQ, kLowWord, FICLONERANGE}}};
  return {{}};
}

void require(int result) {
  if (result < 0) throw Error("cannot make the seccomp filter: {}", std::generic_category().message(-result));
}

}  // namespace

const Call* find_call(std::uint32_t architecture, std::uint64_t number) {
  const auto found = calls().find(static_cast<int>(number));
  return architecture == seccomp_arch_native() && found != calls().end() ? &found->second : nullptr;
}

Filter::Filter() : context_(seccomp_init(SCMP_ACT_ALLOW), seccomp_release) {
  require(seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_TRACE(0)));
  for (const auto& [number, call] : calls()) {
    for (const std::vector<scmp_arg_cmp>& rule : rules_for(call))
      require(seccomp_rule_add_array(context_.get(), SCMP_ACT_TRACE(0), number, rule.size(), rule.data()));
  }
}

int Filter::load() const { return -seccomp_load(context_.get()); }

void Filter::save(const fs::path& file) const {
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_system_call(file, "cannot create");
  const int result = seccomp_export_bpf(context_.get(), descriptor);
  ::close(descriptor);
  require(result);
}

}  // namespace ckptcheck::crash
