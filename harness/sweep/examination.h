#pragma once

#include "harness/sweep/sweep_tally.h"

namespace ckptcheck {

// The save of one run: what it did, and what becomes of the states that it can leave.
class Examination {
 public:
  // Throws Unproven if the save cannot be examined. For a run that was not recorded, there is only its end.
  Examination(Runs& runs, RunId saver, bool told, Verdict& verdict);

  Runs& runs() const { return runs_; }
  const RunResult& saver() const { return saver_; }
  const crash::Replay& replay() const { return replay_; }
  Recoveries& recoveries() { return recoveries_; }
  const std::vector<crash::Version>& versions() const { return versions_; }
  Words checkpoints() const;
  std::size_t finished() const { return finished_; }
  // Whether the new checkpoint counts as saved by then.
  bool has_returned(const crash::Recipe& recipe) const;

  // After a save has returned, only the new checkpoint will do.
  StateResult judge(const crash::Image& state, const Recovery& recovery, bool has_returned) const;
  StateResult judge_damage(const crash::Image& state, const Recovery& recovery) const;

  crash::Cause cause_in_order(const crash::Replay& replay, const crash::Image& state, std::size_t after,
                              const Recovery& recovery) const;

 private:
  void find_versions();
  void require_faithful_rebuild();
  void find_repeated_save();
  void note_late_sync(Verdict& verdict) const;

  Runs& runs_;
  const RunResult& saver_;
  crash::Replay replay_;
  std::optional<crash::Replay> older_;  // if the recording does not start with it
  Recoveries recoveries_;
  std::vector<crash::Version> versions_;
  std::size_t finished_ = SIZE_MAX;  // the operations of the first of two saves of the new step
};

// How the replay of a run's recording differs from the folder that it left, if it does. This builds the
// folder again, so the answer is stored for a kept one.
std::optional<std::string> mismatch_of(const crash::Replay& replay, const RunResult& run);

// Takes it, unless a kept folder has it already.
crash::Recording snapshot_of(const fs::path& folder, const fs::path& root, const std::string& log);

// Each tries states until the budget is spent.
using Sweeper = void(Examination& save, Sweep sweep, Verdict& verdict);
Sweeper sweep_kills, sweep_power_losses, sweep_write_errors, sweep_damage;

}  // namespace ckptcheck
