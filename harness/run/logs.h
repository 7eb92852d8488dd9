#pragma once

#include "harness/run/run_result.h"

// Telling the rows that a run logs from those that it inherits: docs/metrics.md.
namespace ckptcheck {

// Notes where each log in the run's live folder ends, and marks that place with a space before the last
// newline. A script that trains again from step 0 and rewrites its log would otherwise leave the same bytes
// as one that appends. A line that a killed parent left unfinished is dropped.
LogEnds mark_logs(const fs::path& live, const TrainerFile& trainer, bool parent_was_ended);

// The files that the trainer logs to, by their paths in `out`, and where `locate` says that they are.
std::vector<std::pair<std::string, fs::path>> logs_of(const RunResult& run, const fs::path& out,
                                                      const TrainerFile& trainer, const Locate& locate = {});

struct OwnRows {
  std::vector<LoggedLoss> losses;
  bool rewritten = false;  // an inherited log was, so all of its rows are among them
};

OwnRows own_rows(const RunResult& run, const fs::path& out, const TrainerFile& trainer, bool may_be_cut_short,
                 const Locate& locate = {});

}  // namespace ckptcheck
