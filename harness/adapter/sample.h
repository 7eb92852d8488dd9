#pragma once

#include "harness/adapter/merge.h"

// Estimates from a few hundred rows and columns of a tensor that does not fit its merge.
namespace ckptcheck::peft {

struct Sample {
  std::size_t rows = 0, columns = 0;
  std::vector<double> change;  // merged minus start
  std::vector<double> update;  // what the adapter adds, without DoRA's normalisation
  double rounding = 0;         // the most that rounding can add to the change's sum of squares
};

// Requires that the merge has an update.
Sample sample_of(const Merge& merge, const Tensor& merged);

struct Estimate {
  double ratio;
  double error;              // its standard error
  bool explains_the_change;  // what it leaves may be the rounding of the model or of the adapter
};

// The multiple of the update that is nearest to the change. Not finite if the update is zero.
Estimate estimate_ratio(const Sample& sample);

// Whether a matrix of at most half the full rank leaves only rounding of a change that is well above
// rounding.
bool has_low_rank(Sample sample);

}  // namespace ckptcheck::peft
