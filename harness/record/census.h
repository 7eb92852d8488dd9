#pragma once

#include <map>
#include <memory>
#include <set>

#include "harness/formats/file.h"
#include "harness/tree/node.h"

namespace ckptcheck {

// By their paths, such as "main()/stopper/bad_epochs". Each is a number, or a string of its kind and a
// digest.
using LiveValues = std::map<std::string, Value, std::less<>>;

// The live state of one rank, as the probe listed it: docs/verdicts.md.
struct Census {
  struct Look {
    std::string at;  // "update 8", "save PATH", "first", "cut" or "end"
    LiveValues values;
  };

  std::int64_t rank = 0;
  std::vector<Look> looks;                      // the updates first, in their order
  std::optional<std::set<std::string>> moving;  // what changed from update to update, if that was seen
  std::int64_t updates = 0;                     // since the first run of its chain began
  std::int64_t pending = 0;                     // backward passes after the last of those
  std::optional<double> seconds_training;
  Words left_out;  // the paths that it did not open, or of which it hashed a sample
  std::map<std::string, std::string> unhooked;  // the hooks that could not be installed, and why
  std::string failure;
  Value versions;
  Value notes;  // of an experiment

  const LiveValues* look(std::string_view at) const;  // null if there is none
};

using Censuses = std::vector<std::shared_ptr<const Census>>;  // by rank

Census read_census(const Node& root);

// A launcher or a helper may leave one too, so of those with one rank the one that saw the most counts.
Censuses read_censuses(const fs::path& probe_folder);

}  // namespace ckptcheck
