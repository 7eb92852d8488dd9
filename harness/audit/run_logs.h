#pragma once

#include "harness/audit/history.h"

namespace ckptcheck::audit {

struct RunLogs {
  std::map<std::string, Log> losses;  // by a name that the files of each attempt share
  std::vector<LoggedLoss> learning_rates;
  Words unread;  // why, for each file that may be a log of training

  // Adds the logs of a later attempt.
  void append(const RunLogs& later);
};

// Passes over the files that have no step and no training loss. Names are relative to `root`.
RunLogs read_run_logs(std::vector<fs::path> files, const fs::path& root);

}  // namespace ckptcheck::audit
