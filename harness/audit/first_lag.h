#pragma once

#include "harness/audit/history.h"

// The checkpoints from before a restart may be gone, and then only a count's distance to the step is left.
namespace ckptcheck::audit {

// What the same count does after the first checkpoint that has it.
struct Sequel {
  bool exists;
  double steps_in_pace;  // to the next checkpoint, if it gained one for each; otherwise 0
};

std::optional<Sign> first_lag(const Snapshot& snapshot, std::size_t index, double step,
                              const std::string& key, const Sequel& sequel);

// Of a run that saves no step. `rate` is what the count gains in each later epoch.
std::optional<Sign> first_lag_in_epochs(const Snapshot& snapshot, std::size_t index, const std::string& key,
                                        double rate);

// Ranks that each save the optimizer have one between them.
bool has_one_optimizer(const Snapshot& snapshot);

// "optimizer", "scheduler" or "ema".
const char* owner_of(Component component);

}  // namespace ckptcheck::audit
