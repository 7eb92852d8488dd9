#pragma once

#include <deque>

#include "harness/audit/restarts.h"
#include "harness/audit/row.h"

// `ckptcheck audit`: docs/audit-a-run.md. It only reads, and the folder may be changing meanwhile.
namespace ckptcheck::audit {

// The checkpoints of one folder. A sweep has several.
struct Run {
  fs::path folder;
  Rows rows;  // the oldest first, and then the links
  const Row* resume_from = nullptr;
  Restarts restarts;
  std::vector<LoggedLoss> losses, learning_rates;  // as they were logged
};

struct Audit {
  std::deque<Row> rows;   // owns those of the runs
  std::vector<Run> runs;  // the one that was written to last is the last
  const Row* resume_from = nullptr;
  Findings obstacles;  // the folders that could not be searched
  Words notes;

  Status status() const;
};

// Makes the meter for one checkpoint's read from a description of it.
using Progress = std::function<Meter(std::string activity)>;

// Both throw an Error unless `folder` is a folder.
Audit audit_folder(const fs::path& folder, const Progress& progress);
// Reads only as far back as it must to set `resume_from`, and judges no restart.
Audit find_latest(const fs::path& folder, const Progress& progress);

}  // namespace ckptcheck::audit
