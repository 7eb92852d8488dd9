#pragma once

#include "harness/judge/judgement.h"

// The probe shows more than training state. These rules tell the rest apart by what the traces show it to
// do: docs/verdicts.md.
namespace ckptcheck {

// The keys that the probe itself names.
inline constexpr std::string_view kRateKey = "rate/";
inline constexpr std::string_view kBatchKey = "batch/";
inline constexpr std::string_view kSamplesKey = "samples";
inline constexpr std::string_view kWorkersKey = "workers";
inline constexpr std::string_view kSetsRateKey = "/sets the rate of";  // after a scheduler's name

// "rng/numpy": how reports and `ignore` name a key of a trace.
std::string label_of(Component component, std::string_view key);

// Removes what `ignore` names and what is seen not to change the training, with a ruling for each.
void excuse_live_state(Divergences& found, const History& actual, const History& expected,
                       const Words& ignore, Rulings& excused);

// If nothing but RNGs differs, they are left to the experiments.
void excuse_lone_generators(Divergences& found, Rulings& excused);

// Whether the script draws from an RNG between every two steps, as one that makes its batches from it does.
bool feeds_every_step(const History& history, std::string_view generator);

}  // namespace ckptcheck
