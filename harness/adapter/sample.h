#pragma once

#include "harness/adapter/merge.h"

// Estimates from a few hundred rows and columns of a tensor that does not fit its merge.
namespace ckptcheck::peft {

struct Sample {
  std::size_t rows = 0, columns = 0;
  std::vector<double> start;
  std::vector<double> change;  // merged minus start
  std::vector<double> update;  // what the adapter adds, without DoRA's normalisation
  double rounding = 0;         // the most that rounding can add to the change's sum of squares
};

// Requires an update, or else a tensor with elements and at least one dimension.
Sample sample_of(const Merge& merge, const Tensor& merged);

struct Estimate {
  double ratio;
  double error;              // its standard error
  bool explains_the_change;  // what it leaves may be the rounding of the model or of the adapter
};

// The multiple of the update that is nearest to the change. Not finite if the update is zero.
Estimate estimate_ratio(const Sample& sample);

// The same where rounding swallows small updates and so biases that estimate: the multiple at which as many
// rounded elements come out too far as not far enough.
double balanced_ratio(const Sample& sample, DType working, DType stored);

// Low if a matrix of at most half the full rank leaves only rounding of the change, and unknown if the change
// is not well above rounding.
enum class Rank { kLow, kFull, kUnknown };
Rank rank_of_change(Sample sample);

}  // namespace ckptcheck::peft
