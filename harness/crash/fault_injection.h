#pragma once

#include "harness/formats/file.h"
#include "harness/tree/text.h"

namespace ckptcheck::crash {

// What the recorder does to the calls that change the output folder, from one of them on.
struct Injection {
  enum class Kind {
    kNone,
    kLateRanks,   // each process that the command starts is held for a moment at its first write
    kFullDisk,    // a write is cut short, another call fails, and from then on nothing can grow
    kOneError,    // EIO, once
    kBrokenDisk,  // EIO, from then on
    kKill,        // SIGKILL for the whole tree, before the call
    // The harness does these itself, and `number` counts the requests to an object store.
    kLostRequest,
    kStoreDown,  // from then on
  };

  Kind kind = Kind::kNone;
  std::uint64_t number = 0;
  Words also;  // calls on paths that start with one of these count too

  bool is_of_requests() const { return kind >= Kind::kLostRequest; }
};

// What the recorder is to do.
struct RecorderOptions {
  fs::path recording;  // nothing in the folder that holds this is recorded, unless it is in `root`
  fs::path root;
  std::string log;  // relative to `root`
  Injection injection;
};

Words arguments_for(const RecorderOptions& options);
RecorderOptions read_recorder_options(const Words& arguments);

}  // namespace ckptcheck::crash
