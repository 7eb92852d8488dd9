#pragma once

#include "harness/run/logs.h"

namespace ckptcheck {

// Has the kernel stop a trainer whenever it makes or closes a file or logs a step, however fast it runs. The
// arguments must outlive this.
class FileStops {
 public:
  FileStops(const RunResult& run, const TrainerFile& trainer, const TrainerTraits& traits,
            const LogWatch& logs, Locate locate);
  FileStops(const FileStops&) = delete;
  FileStops& operator=(const FileStops&) = delete;
  ~FileStops();

  // Also when it opens this file.
  void stop_at_opening(const fs::path& file) const;

  // Call it again and again, first before the run starts. While the trainer is stopped, `decide` gets the
  // names of the files that it made, closed or opened. If that says true, so does this, and the trainer stays
  // stopped.
  bool ask(const ProcessTree& tree, const std::function<bool(const Words& files)>& decide);

  // Lets it go on for good.
  void end(const ProcessTree& tree);

  std::int64_t logged_step();

 private:
  void add_watches(const fs::path& folder) const;

  const RunResult& run_;
  Locate locate_;
  const TrainerFile& trainer_;
  const LogWatch& logs_;
  const TrainerTraits& traits_;
  std::int64_t logged_;
  int events_;
  bool armed_ = false;
  bool stirred_before_ = false;
};

}  // namespace ckptcheck
