#pragma once

#include <functional>
#include <vector>

#include "harness/compare/compare.h"
#include "harness/record/trace.h"

namespace ckptcheck {

// In causal order.
enum class Phase { kStart, kBatch, kRate, kGradients, kUpdate, kEnd };

struct Divergence {
  std::int64_t step;  // counts updates from 1; for the start and the end, how many came before
  Phase phase;
  Component component;
  Differences differences;

  bool is_input() const { return phase == Phase::kBatch || phase == Phase::kRate; }
  // The inputs of a step do not cause each other, so they share a moment.
  std::pair<std::int64_t, Phase> moment() const { return {step, is_input() ? Phase::kBatch : phase}; }
};

// In order of time, and within a moment with the most likely cause first.
using Divergences = std::vector<Divergence>;

bool has_fewer_passes(const Step& actual, const Step& expected);

// The probe's loss is a sum over an accumulation window, and a run that resumes inside one makes only its
// last passes. Without pending gradients, fewer passes are a fault, which the loss may show.
bool has_partial_loss(const Step& actual, const Step& expected);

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
  const Moment* end = nullptr;   // the state after the last of `steps`
  bool may_lack_moments = true;  // false if an optimizer's state is always there, but may not be found
};

// Compares the steps that both have. Empty if nothing observed differs.
Divergences all_divergences(const History& actual, const History& expected, const Tolerance& tolerance = {});

// Those of the first moment.
Divergences earliest(Divergences found);

using DifferenceTest = std::function<bool(const Divergence&, const Difference&)>;
void drop_differences(Divergences& found, const DifferenceTest& test);
bool any_difference(const Divergences& found, const DifferenceTest& test);

}  // namespace ckptcheck
