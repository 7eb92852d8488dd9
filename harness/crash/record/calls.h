#pragma once

#include "harness/syscalls/filter.h"
#include "harness/syscalls/stopped_call.h"

// The system calls that can change a file, and the seccomp filter that stops a process at only those.
namespace ckptcheck::crash {

using syscalls::kNoArgument;
using syscalls::Where;

struct Call {
  // What `extra` is the index of follows each.
  enum class Kind {
    kOpen,      // the flags; creat has none
    kOpenHow,   // a pointer to the flags
    kWrite,     // the offset, if it has one
    kCopy,      // a pointer to the offset
    kResize,    // the size
    kAllocate,  // the mode
    kClone,
    kSetMode,  // the mode
    kSync,
    kSyncAll,
    kMakeFolder,
    kSymlink,  // the text
    kLink,     // the flags
    kRemove,   // the flags
    kRename,   // the flags
    kMap,
    kQueue,  // the kernel writes later, with no further call that shows what
  };

  std::string_view name;
  Kind kind;
  Where first;
  Where second;
  int extra = kNoArgument;
};

// Null for any other call.
const Call* find_call(int number);

inline constexpr std::uint16_t kFilterMark = 1;
syscalls::Filter make_filter();

}  // namespace ckptcheck::crash
