#pragma once

#include <cstdint>
#include <string>

#include "harness/formats/file.h"

namespace ckptcheck::crash {

// A file, a folder or a symbolic link, under whatever names it has.
using NodeId = std::uint64_t;
inline constexpr NodeId kElsewhere = 0;  // any folder that is not followed
inline constexpr NodeId kRoot = 1;       // the run's output folder

enum class Action {
  kCreate,
  kMakeFolder,
  kSymlink,
  kLink,
  kRemove,
  kRename,
  kExchange,
  kWrite,
  kResize,
  kSync,
  kSyncAll,
  kSetMode,
  kUnseen,  // the node, or with kElsewhere any, may change in ways that are not recorded
};

struct Entry {
  NodeId folder = kElsewhere;
  std::string name;
};

// One call that changed a file or a folder.
struct Operation {
  Action action = Action::kUnseen;
  NodeId node = kElsewhere;
  NodeId other = kElsewhere;  // that an exchange puts at `from`
  Entry from, to;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;    // of a write, or of the file after a resize
  std::uint64_t stored = 0;  // where a write's bytes are in the recording
  std::string hash;          // of those bytes
  std::int64_t time = 0;     // nanoseconds since 1970
  std::uint64_t number = 0;  // among the calls that can be made to fail, from 1
  int error = 0;             // that it was made to fail with; then it changed nothing
  unsigned mode = 0;         // the permissions of what is made, or the new ones
  bool given = false;        // it stands for what was there before the run
  bool synced = false;       // a write through O_SYNC or O_DSYNC, or a request to an object store
  std::string path;
  std::string second;  // the new path, a symbolic link's text, or why something is unseen

  bool changes_entries() const { return action <= Action::kExchange; }
  bool changes_content() const { return action == Action::kWrite || action == Action::kResize; }
  // A link that puts an object, or a removal that deletes one. Its `number` counts the requests.
  bool is_a_request() const { return synced && changes_entries(); }
  bool can_run_out_of_space() const {
    return action != Action::kRemove && action != Action::kResize && action < Action::kSyncAll;
  }
};

// A path inside `root` relative to it, and `root` itself as "{out}".
std::string shown_path(const fs::path& path, const fs::path& root);

// "rename last.tmp to last.pt".
std::string describe(const Operation& operation, const fs::path& root);

}  // namespace ckptcheck::crash
