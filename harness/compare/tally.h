#pragma once

#include <optional>

#include "harness/tree/node.h"
#include "harness/tree/parallel.h"
#include "harness/tree/tensor.h"

namespace ckptcheck {

// With nothing set, comparison is bitwise. Otherwise floats must meet every bound that is set, a NaN on
// either side never does, and everything else is still compared exactly.
struct Tolerance {
  std::optional<double> rtol;  // with atol: |actual - expected| <= atol + rtol * |expected|
  std::optional<double> atol;
  std::optional<double> relative_l2;  // for each tensor: |actual - expected| <= relative_l2 * |expected|

  bool is_bitwise() const { return !rtol && !atol && !relative_l2; }
};

// How the elements of two tensors of one shape differ. The largest errors are among the finite elements that
// do not fit.
struct Tally {
  std::uint64_t misfits = 0;
  std::uint64_t non_finite = 0;  // misfits with a NaN or an infinity on either side
  std::uint64_t first = 0;       // the first misfit's row-major position
  double absolute = 0;
  double relative = 0;    // to the expected value; infinite if that is 0
  std::uint64_t ulp = 0;  // steps between neighbouring values, if both sides have one type that is not packed
  long double gap_squares = 0, expected_squares = 0;  // only under relative_l2

  void add(const Tally& other);
};

// Whether the two can be tallied: they have one shape, and either one type or two that decode alike.
bool can_tally(const Tensor& actual, const Tensor& expected);

// Tallies the elements of a piece. Two types are compared by value. A type that does not decode is compared
// by blocks, whose elements all count.
Tally tally_of(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance, const Piece& piece,
               Buffers& buffers);

}  // namespace ckptcheck
