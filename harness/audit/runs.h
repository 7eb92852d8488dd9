#pragma once

#include "harness/audit/selection.h"

namespace ckptcheck::audit {

// A link or a pointer, and the checkpoint that it names. That is null if it is gone.
using Link = std::pair<Row*, const Row*>;

// What one run's folder holds.
struct RunFolder {
  fs::path path;
  std::vector<Rows> series;  // each in the order of its names
  Rows temporary;
  std::vector<Link> links;
  std::vector<fs::path> logs;
};

// Adds a row to `rows` for each save, and sorts them into runs. The run that was written to last is the last.
// No checkpoint is opened.
std::vector<RunFolder> sort_into_runs(Found found, const fs::path& root, std::deque<Row>& rows);

// Whether both are Lightning's version_N in one folder.
bool are_versions_of_one_run(const fs::path& a, const fs::path& b);

}  // namespace ckptcheck::audit
