#pragma once

#include <vector>

#include "harness/compare/compare.h"
#include "harness/trace/trace.h"

namespace ckptcheck {

// In causal order.
enum class Phase { kStart, kBatch, kRate, kGradients, kUpdate, kEnd };

struct Divergence {
  std::int64_t step;  // for the start and the end: how many updates came before
  Phase phase;
  Component component;
  Differences differences;
};

// Everything that differs at one moment, most likely cause first.
using Divergences = std::vector<Divergence>;

// Hashes cannot be close, so under a tolerance the components that arithmetic produces are not compared.
bool is_compared(Component component, const Tolerance& tolerance);

// Compares the components that both sides observed.
Divergences compare_states(const State& actual, const State& expected, std::int64_t step, Phase phase,
                           const Tolerance& tolerance = {});

// Compares the trainer's own step numbers, if both sides give one.
Divergences compare_counters(const Moment& actual, const Moment& expected, std::int64_t step, Phase phase);

// The components that only one side observed.
Words one_sided(const State& a, const State& b);

// Several runs end to end, or one.
struct History {
  const Moment* start = nullptr;
  std::vector<const Step*> steps;
  const Moment* end = nullptr;  // the state after the last of `steps`
};

// Compares as many steps as `actual` has, which `expected` must have too. Empty if nothing observed differs.
Divergences first_divergence(const History& actual, const History& expected, const Tolerance& tolerance = {});

}  // namespace ckptcheck
