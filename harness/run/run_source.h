#pragma once

#include "harness/run/workspace.h"

namespace ckptcheck {

// Runs with equal keys would do the same.
std::string key_of(const RunPlan& plan);

// Where the runs of one case come from: the trainer, or a folder that was kept. All else is the same for
// both, so judging a kept folder again cannot go another way.
class RunSource {
 public:
  RunSource() = default;
  RunSource(const RunSource&) = delete;
  RunSource& operator=(const RunSource&) = delete;
  virtual ~RunSource() = default;

  virtual RunResult run(const RunRequest& request, TrainerTraits& traits) = 0;
  // A plain control, which is the same for every case that asks for it.
  virtual Workspace::Control shared(const RunRequest& request, std::string_view repeat) = 0;
  // A sweep needs this run's folder no longer.
  virtual void release(const fs::path& folder) = 0;
  // Null if no further run can be made.
  virtual Workspace* workspace() = 0;
};

class TrainerRuns : public RunSource {
 public:
  // Of the runs that a sweep has released, so many bytes are kept for `ckptcheck judge`.
  static constexpr std::uint64_t kMostReleasedBytes = std::uint64_t{256} << 20U;

  TrainerRuns(const Setup& setup, Workspace& workspace) : setup_(setup), workspace_(workspace) {}

  RunResult run(const RunRequest& request, TrainerTraits& traits) override;
  Workspace::Control shared(const RunRequest& request, std::string_view repeat) override;
  void release(const fs::path& folder) override;
  Workspace* workspace() override { return &workspace_; }

  bool has_kept_all() const { return has_kept_all_; }

 private:
  const Setup& setup_;
  Workspace& workspace_;
  std::uint64_t released_bytes_ = 0;
  bool has_kept_all_ = true;
};

class KeptRuns : public RunSource {
 public:
  explicit KeptRuns(const TrainerFile& trainer) : trainer_(trainer) {}

  RunResult run(const RunRequest& request, TrainerTraits& traits) override;
  Workspace::Control shared(const RunRequest& request, std::string_view repeat) override;
  void release(const fs::path& /*folder*/) override {}
  Workspace* workspace() override { return nullptr; }

 private:
  const TrainerFile& trainer_;
};

}  // namespace ckptcheck
