#pragma once

#include <cstdint>
#include <memory>

#include "harness/formats/file.h"

// The system calls that can change a file, and the seccomp filter that stops a process at only those.
namespace ckptcheck::crash {

inline constexpr int kNoArgument = -1;

// Which arguments name a file: a descriptor, a path, or a path from a folder's descriptor.
struct Where {
  int descriptor = kNoArgument;
  int path = kNoArgument;
};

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

// Null for a call of another architecture.
const Call* find_call(std::uint32_t architecture, std::uint64_t number);

class Filter {
 public:
  Filter();

  // Puts this process and all that it starts under the filter. Returns 0 or an errno.
  int load() const;
  // As the program that prctl takes.
  void save(const fs::path& file) const;

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
};

}  // namespace ckptcheck::crash
