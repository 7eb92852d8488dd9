#pragma once

#include <functional>

#include "reference_impl/train/training.h"

// The counters and positions of a run, as training_state.json and the trace show them.
namespace ckptcheck::reference {

// `schedule`, `rng` and `data`, and `scaler`, `ema` and `best` where the run has them.
Value progress_of(const Training& training);

// Validates `step` and those fields of a saved state, and returns the change that restores them.
std::function<void()> plan_progress(Training& training, const Node& state);

Value to_value(const RngState& rng);

}  // namespace ckptcheck::reference
