#pragma once

#include "harness/run/run_result.h"

namespace ckptcheck {

// A file that lies where a run will save, so that this save fails. Each function throws Unproven, with a
// SKIP, if the save cannot be blocked.
class BlockedSave {
 public:
  // `live` is the run's output folder.
  BlockedSave(const RunPlan& plan, const TrainerFile& trainer, const TrainerTraits& traits,
              const CheckpointPattern& pattern, const fs::path& live, const Locate& locate);

  // After the run, and before its files move. The name of a checkpoint may have parts that we cannot foresee.
  void note_ending(bool has_saved);
  void require_that_it_held() const;

 private:
  [[noreturn]] void give_up(std::string reason) const;

  Place place_;
  fs::path obstacle_;
  bool has_held_ = false;
};

}  // namespace ckptcheck
