#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "harness/crash/operation.h"
#include "harness/tree/text.h"

namespace ckptcheck::crash {

// What a run did to its output folder, and to the files that it made elsewhere and moved there.
struct Recording {
  fs::path folder;  // of the recording's own files
  fs::path root;    // where the output folder was
  std::string log;  // a file in it that counts as empty
  std::vector<Operation> given;
  std::vector<Operation> operations;
  // Changes of permissions, by node and by the number of operations before them. No crash point is one.
  std::map<NodeId, std::map<std::size_t, unsigned>> modes;
  std::optional<std::string> unseen;  // why operations may be missing
  std::optional<Operation> failed;    // the first call that was made to fail, on any file
  std::vector<fs::path> staged;       // what was made elsewhere and then moved in
};

// The root, and the nodes under it.
std::set<NodeId> reachable(const std::multimap<NodeId, NodeId>& children);

Recording read_recording(const fs::path& folder);

// A recording in which nothing happens to what `root` holds now.
Recording take_snapshot(const fs::path& folder, const fs::path& root, const std::string& log);

// The first `count` operations as numbered lines, with one for each series of writes to a file.
Words list_operations(const Recording& recording, std::size_t count);

}  // namespace ckptcheck::crash
