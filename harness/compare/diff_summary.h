#pragma once

#include "harness/compare/diff.h"
#include "harness/tree/finding.h"

namespace ckptcheck {

// The differences of a diff, by the component that their keys seem to belong to.
struct DiffSummary {
  struct Row {
    std::size_t keys = 0, differing = 0;
    double largest = 0;
  };

  std::map<Component, Row> rows;
  std::vector<Component> components;  // of each difference
  Words possible_weights;  // tensors that differ and may be weights, although they are in another row
};

DiffSummary summary_of(const Diff& diff);

}  // namespace ckptcheck
