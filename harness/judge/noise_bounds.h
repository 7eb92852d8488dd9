#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

// How far a run may be from its control under `rtol = "auto"`: docs/verdicts.md.
namespace ckptcheck {

// A run may be this many times as far from the control as any other execution of the control is.
inline constexpr double kNoiseFactor = 10;

// One quantity. All four are in its own unit.
struct Distance {
  double gap = 0;    // of the run from the control
  double noise = 0;  // the largest of another execution from the control
  double scale = 0;  // by which lost state would change it
  double floor = 0;  // what rounding explains, even if the controls happen to agree
};

enum class Fit { kWithin, kDoubtful, kBeyond };

// Shares of a quantity's scale, which no noise widens.
struct Limits {
  double widest;  // that a PASS allows
  double fault;   // below which one rare event, such as a flipped ReLU, may be the reason

  // If traces show each tensor to be restored exactly, distances are only a second line of evidence.
  static Limits of_state(bool traced) { return {traced ? 0.25 : 0.02, 0.02}; }
  static Limits of_losses(bool traced) { return {traced ? 0.1 : 0.008, 0.008}; }

  double ceiling() const { return widest / 4; }  // of the noise itself
  double allowance(const Distance& distance) const;
  Fit fit(const Distance& distance) const;
};

// `part` as a share of `whole`, where nothing of nothing is 0.
double share(double part, double whole);

// The losses of every rank and step, as one quantity.
struct LossDistance : Distance {
  struct Pair {
    std::size_t run;
    std::int64_t step;
    double actual, expected;

    double gap() const;
  };
  std::vector<Pair> pairs;
  double epsilon = 0;  // of the narrowest type that holds every loss, and at least float32's

  const Pair& first_above(double bound) const;  // there must be one
  double gap_as_they_part() const;              // the largest in the few steps from the first that has any
};

// Empty if the runs share no loss.
std::optional<LossDistance> loss_distance(const Trial& trial, const Lineage& repeats, bool traced);

}  // namespace ckptcheck
