#pragma once

#include <vector>

#include "harness/crash/operation.h"

// What a run did to an object store, as operations on the folder that mirrors it.
namespace ckptcheck::crash {

struct ObjectChange {
  enum class Kind { kPut, kDelete, kFailedRequest, kUnobserved };

  Kind kind = Kind::kPut;
  std::int64_t time = 0;      // nanoseconds since 1970
  std::uint64_t request = 0;  // how many the run had begun
  fs::path name;              // relative to the recording's root
  fs::path content;           // a file with the bytes that were put
  std::string metadata;       // states that differ only in this are distinct
};

// Puts them among a finished recording's operations, by their times. Each becomes one operation that is
// durable at once. Those with the same time were under way together. `mirror` is the folder of the root in
// which all the names lie.
void add_object_changes(const fs::path& recording, const fs::path& mirror,
                        const std::vector<ObjectChange>& changes);

}  // namespace ckptcheck::crash
