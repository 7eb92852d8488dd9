#pragma once

#include "harness/audit/history.h"

// The signs of a lossy restart: docs/audit-a-run.md. Each is a pure function, and needs at least one
// snapshot.
namespace ckptcheck::audit {

Signs counter_signs(const History& history, const Clock& clock);
Signs learning_rate_signs(const History& history, const Clock& clock);
Signs rng_signs(const History& history, const Clock& clock);
Signs weight_signs(const History& history, const Clock& clock);
Signs data_signs(const History& history, const Clock& clock);
Signs best_score_signs(const History& history);

struct LogReading {
  bool is_usable = false;  // it counts as the checkpoints do
  Signs signs;
  Words notes;                        // the restarts that redid their steps exactly
  std::vector<std::size_t> restarts;  // the first snapshot after each
};

LogReading read_steps(const Log& log, const Clock& clock);

}  // namespace ckptcheck::audit
