#pragma once

#include "harness/compare/explain.h"
#include "harness/formats/checkpoint.h"

namespace ckptcheck {

struct DiffOptions {
  Tolerance tolerance;
  Words ignore;  // globs; one that matches a branch matches all under it
  std::optional<std::string> subtree_a, subtree_b;
  bool any_dtype = false;    // two floating types are compared by value
  bool same_ties = false;    // weights that are tied on one side only are a difference
  bool consolidate = false;  // partitions become whole tensors
};

// Two checkpoints compared, with A as the expected side: docs/checkpoints.md.
struct Diff {
  Tree a, b;                // what was compared
  Differences differences;  // the worst first
  std::vector<Explanation> explanations;
  Words ignored;
  Words notes;  // what bounds the verdict
};

// Whether a glob of `ignore` matches the key, or a branch that it lies in.
bool matches_branch(const std::string& glob, std::string_view key);

// Throws an Error if a subtree or a glob selects nothing.
Diff diff_checkpoints(const fs::path& a, const fs::path& b, const DiffOptions& options,
                      const Meter& meter = {});

}  // namespace ckptcheck
