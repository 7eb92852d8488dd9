#pragma once

#include "harness/run/run_result.h"

// Ending a script that has no {stop}, just after it has completed a save.
namespace ckptcheck {

struct StopRule {
  // If the probe sees the updates: how many must come first, and how many ranks it holds between them.
  std::optional<std::int64_t> updates;
  std::size_t ranks = 1;
  // Whether the probe lets the script run until then, so that a background save overlaps a step.
  bool runs_free = false;
  std::size_t files = 0;  // without the probe: the fewest that a complete checkpoint has, if that is known
};

// The watch for one run, which must outlive it. It sets the run's `step_at_save`. `is_traced` tells that one
// of its processes is a tracer.
Watch stop_after_a_save(const StopRule& rule, RunResult& run, const TrainerFile& trainer,
                        const TrainerTraits& traits, const Locate& locate, bool is_traced);

}  // namespace ckptcheck
