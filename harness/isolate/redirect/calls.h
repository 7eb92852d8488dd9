#pragma once

#include "harness/syscalls/filter.h"
#include "harness/syscalls/stopped_call.h"

// The system calls that name a file, and the seccomp filter that stops a process at only those.
namespace ckptcheck::isolate {

using syscalls::kNoArgument;
using syscalls::Where;

struct Call {
  enum class Kind {
    kLook,  // reads the file or its extended attributes, enters it, or executes it
    kStatus,
    kReadLink,
    kOpen,
    kOpenHow,  // its flags are behind a pointer
    kChange,   // of its size or its attributes
    kMake,
    kRemove,
    kRename,
    kLink,
    kBind,
    kConnect,
    kList,
    kWorkingFolder,
    kRing,
    kRefused,  // it could reach a real file in a way that is not followed, and programs do without it
  };
  enum class Links { kFollowed, kNotFollowed, kByFlag };

  std::string_view name;
  Kind kind;
  Where first;
  Links links = Links::kFollowed;  // what becomes of a link that is the last name
  int flags = kNoArgument;
  Where second;
  // For a call on a descriptor: the one that takes a path in its place, and then the same arguments.
  std::string_view by_path;
};

// Null for any other call.
const Call* find_call(int number);

syscalls::Filter make_filter();

}  // namespace ckptcheck::isolate
