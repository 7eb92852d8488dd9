#pragma once

#include "harness/adapter/update.h"
#include "harness/compare/tally.h"

// PEFT's merge, repeated with intervals. Only the order of the sums in a matrix product or a norm is unknown,
// and every other step is a rounding, which keeps the order of numbers. So each element has a least and a
// greatest value that the merge can give, and in a 16-bit type the two are nearly always the same.
namespace ckptcheck::peft {

// What one tensor of a merged model is made from.
struct Merge {
  Tensor start;
  std::vector<Update> updates;  // in the order in which they are merged; none for a tensor that is copied
  DType base_type = DType::kF32;

  std::uint64_t columns() const { return updates.empty() ? 1 : updates.front().right.shape[1]; }
};

// How a stored tensor agrees with a merge.
struct Fit {
  Tally tally;                  // of the elements outside their intervals, and their distances from them
  std::uint64_t updated = 0;    // the elements whose update is not zero
  std::uint64_t witnesses = 0;  // those that would not fit if nothing had been merged
  DType working = DType::kF32;  // the type that the model had in the merge

  bool holds() const { return tally.misfits == 0; }
};

// The types that the model may have had while it was merged: the base's, the result's, or float32.
std::vector<DType> working_types(const Merge& merge, const Tensor& merged);

// The whole tensor has to fit one of the ways in which PEFT can round under those types. If it fits none, the
// result is that of the nearest. Both tensors have one shape and plain floating types.
Fit fit_of(const Merge& merge, const Tensor& merged, const std::vector<DType>& working);

// Gives up at the first element that does not fit.
std::optional<Fit> exact_fit(const Merge& merge, const Tensor& merged, const std::vector<DType>& working);

// Decodes the elements from `first` on, until `numbers` is full.
void read_numbers(const Tensor& tensor, std::uint64_t first, std::span<double> numbers,
                  std::vector<std::byte>& buffer);

}  // namespace ckptcheck::peft
