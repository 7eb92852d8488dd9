#pragma once

#include "harness/formats/file.h"
#include "harness/tree/node.h"
#include "harness/tree/tree.h"

namespace ckptcheck::reference {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kOptimizerFile = "optimizer.safetensors";
inline constexpr const char* kStateFile = "training_state.json";

// The contents of a checkpoint's files, as docs/checkpoint-format.md describes them.
struct Checkpoint {
  fs::path folder;  // where it was read, for errors
  Value config;
  Tree weights;
  Tree optimizer;
  Value state;

  Node config_node() const { return {config, (folder / kConfigFile).string()}; }
  Node state_node() const { return {state, (folder / kStateFile).string()}; }
};

void write_checkpoint(const Checkpoint& checkpoint, const fs::path& folder);

// Verifies every file against the manifest first.
Checkpoint read_checkpoint(const fs::path& folder);

// The config and weights of a Hugging Face folder, sharded or not, or of one of our checkpoints.
Checkpoint read_model_folder(const fs::path& folder);

}  // namespace ckptcheck::reference
