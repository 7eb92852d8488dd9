#pragma once

#include <set>

#include "harness/judge/divergence.h"

// The probe shows more than training state. These rules tell the rest apart: docs/verdicts.md.
namespace ckptcheck {

// The keys of the probe's trace that the rules and the explanations rely on.
inline constexpr std::string_view kRateKey = "rate/";
inline constexpr std::string_view kBatchKey = "batch/";
inline constexpr std::string_view kSamplesKey = "samples";
inline constexpr std::string_view kWorkersKey = "workers";

// "rng/numpy": how reports and `ignore` name a key of a trace.
std::string label_of(Component component, std::string_view key);

// Removes what cannot have changed the training, and what `ignore` names. State that differs to the end and
// is removed all the same is added to `left_out`.
void drop_harmless(Divergences& found, const History& actual, const History& expected, const Words& ignore,
                   std::set<std::string>& left_out);

// Whether the script draws from a stream between every two steps, as one that makes its batches from it does.
bool feeds_every_step(const History& history, std::string_view stream);

}  // namespace ckptcheck
