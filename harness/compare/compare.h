#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/tree/node.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// With nothing set, comparison is bitwise. Otherwise floats must meet every bound that is set, a NaN on
// either side never does, and everything else is still compared exactly.
struct Tolerance {
  std::optional<double> rtol;  // with atol: |actual - expected| <= atol + rtol * |expected|
  std::optional<double> atol;
  std::optional<double> relative_l2;  // for each tensor: |actual - expected| <= relative_l2 * |expected|

  bool is_bitwise() const { return !rtol && !atol && !relative_l2; }
};

// Reads whichever of the three keys the table has.
Tolerance read_tolerance(const Node& table);

struct Difference {
  enum class Kind { kMissing, kExtra, kLayout, kValues };

  Kind kind;
  std::string key;
  std::string detail;  // completes a sentence that starts with the key
  double largest = 0;  // the largest absolute difference between finite numbers

  std::string text() const { return (key.empty() ? "the value" : key) + " " + detail; }
};

using Differences = std::vector<Difference>;

// Sorted by key. Tensors are read a chunk at a time.
Differences compare(const Tree& actual, const Tree& expected, const Tolerance& tolerance = {});
Differences compare_keys(const Tree& actual, const Tree& expected);

// The first difference, and how many more there are.
std::string summarise(const Differences& differences);
Value facts_of(const Differences& differences);

}  // namespace ckptcheck
