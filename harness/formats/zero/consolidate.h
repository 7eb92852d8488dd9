#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

inline constexpr const char* kZeroWeights = "module";

// A checkpoint as `--consolidate` shows it: docs/checkpoints.md.
struct Consolidated {
  Checkpoint checkpoint;
  bool is_zero = false;
  // Stages 1 and 2 also save the weights that the model computes with, and load them. They are keyed as the
  // fp32 weights are.
  Tree working_copies;

  // Keeps only what lies under the key, as `open_branch` does.
  void select(const std::string& key);
};

// ZeRO's partitions, and files with one rank's shards each, as whole tensors that are read on demand. Any
// other checkpoint is opened as it is. Throws an Error that names the file if a save is not whole.
Consolidated open_consolidated(const fs::path& path, const std::optional<std::string>& branch);

}  // namespace ckptcheck
