#pragma once

#include <memory>

#include "harness/run/run_result.h"

// Telling the rows that a run logs from those that it inherits: docs/trainer-files.md.
namespace ckptcheck {

// The files that the trainer logs to, by their paths in `out`, and where `locate` says that they are.
std::vector<std::pair<std::string, fs::path>> logs_of(const RunResult& run, const fs::path& out,
                                                      const TrainerFile& trainer, const Locate& locate = {});

// A log as a run found it. A script that trains again from step 0 and writes its log afresh leaves the same
// bytes as one that appends, so the bytes alone do not tell them apart.
class InheritedLog {
 public:
  explicit InheritedLog(const fs::path& path);
  InheritedLog(const InheritedLog&) = delete;
  InheritedLog& operator=(const InheritedLog&) = delete;
  ~InheritedLog();

  std::uint64_t size() const { return size_; }
  // Whether the file at `path` is still this one, was never emptied, and starts as it did.
  bool is_intact(const fs::path& path) const;

 private:
  std::uint64_t size_;
  std::uint64_t inode_;
  std::string hash_;
  // The first page, in a private mapping whose first byte we have changed. Linux drops such a page when the
  // file is truncated, and the trainer never sees the change.
  char* page_ = nullptr;
  char mark_ = 0;
};

class LogWatch {
 public:
  // Notes the logs in the live folder of a run that is about to resume. A line that a killed parent left
  // unfinished is dropped first.
  void inherit(const fs::path& live, const TrainerFile& trainer, bool parent_was_ended);
  // Leaves out the start of a log, where a link led a fresh run to the user's own rows.
  void skip(const std::string& log, std::uint64_t bytes) { skipped_[log] = bytes; }

  struct Rows {
    std::vector<LoggedLoss> losses;
    bool rewritten = false;  // an inherited log was, so all of its rows are among them
  };
  Rows own_rows(const RunResult& run, const fs::path& out, const TrainerFile& trainer, bool may_be_cut_short,
                const Locate& locate = {}) const;

 private:
  std::map<std::string, InheritedLog> inherited_;
  std::map<std::string, std::uint64_t> skipped_;
};

}  // namespace ckptcheck
