#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/compare/tally.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// Reads whichever of the three keys the table has.
Tolerance read_tolerance(const Node& table);

struct Difference {
  // kType: a tensor on one side and a scalar on the other. kTie: equal values, but shared on one side only.
  enum class Kind { kMissing, kExtra, kType, kShape, kDtype, kValues, kTie };

  Kind kind;
  std::string key;
  std::string detail;          // completes a sentence that starts with the key
  double largest = 0;          // the largest absolute difference between finite numbers
  std::optional<Tally> tally;  // of two tensors of one shape
  std::string explanation;     // set by `explain`

  std::string text() const { return (key.empty() ? "the value" : key) + " " + detail; }
};

using Differences = std::vector<Difference>;

// Sorted by key. Tensors are read a piece at a time, from several threads if they are large.
Differences compare(const Tree& actual, const Tree& expected, const Tolerance& tolerance = {},
                    const Meter& meter = {});
Differences compare_keys(const Tree& actual, const Tree& expected);

// Whether type, shape and bits are equal. It gives up early if they are not.
bool same_bits(const Tensor& a, const Tensor& b);

// A leaf in a few words.
std::string brief(const Leaf& leaf);

// The index of the element at a row-major position, and its value as text.
Shape index_of(const Tensor& tensor, std::uint64_t position);
std::string show_element(const Tensor& tensor, std::uint64_t position);

// The first difference, and how many more there are.
std::string summarise(const Differences& differences);
Value facts_of(const Differences& differences);

}  // namespace ckptcheck
