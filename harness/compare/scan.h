#pragma once

#include "harness/compare/tally.h"

// The vectorised loops that measure how two runs of numbers differ.
namespace ckptcheck {

inline constexpr std::size_t kLongestScan = 4096;  // numbers

struct Bounds {
  double atol, rtol;
};

// Each half of a complex element counts as a number. The result's `first` is not set.
using Scanner = Tally (*)(const std::byte* actual, const std::byte* expected, std::size_t count,
                          Bounds bounds);

// For a type that is not packed, with the widest instructions that this processor has. Unless it is
// `tolerant`, and the type is floating, it compares bits.
Scanner scanner_for(DType dtype, bool tolerant);

}  // namespace ckptcheck
