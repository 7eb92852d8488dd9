#pragma once

#include "harness/judge/upgrade/upgrade.h"

// What rounding may do to a continuation, and today's losses held against that.
namespace ckptcheck {

// A gap may be this many times the one that the pinned code showed under other rounding.
inline constexpr double kNoiseMargin = 10;
// A gap that is larger again by this factor is no rounding, on any machine.
inline constexpr double kBeyondRounding = 20;

// The relative error that the arithmetic of either run may leave in a loss, even if no noise was measured.
double rounding_floor(const Trial& trial, const Baseline& baseline);

// By the update, from 1, if the run has a trace with losses, and otherwise by the logged step.
using Losses = std::map<std::int64_t, double>;
Losses losses_of(const Record& run, std::size_t rank);

struct LossComparison {
  std::size_t compared = 0;                   // with a bound that is tight enough to show something
  double largest_gap = 0, largest_bound = 0;  // relative

  // Of the first loss that is out of bounds.
  std::optional<std::int64_t> at;
  Difference difference{Difference::Kind::kValues};
  bool is_first = false;
  bool may_be_rounding = true;  // of all that are
};
LossComparison compare_losses(const Trial& trial, const Policy& policy, std::size_t rank);

}  // namespace ckptcheck
