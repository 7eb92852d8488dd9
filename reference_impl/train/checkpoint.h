#pragma once

#include "harness/formats/file.h"
#include "harness/tree/node.h"
#include "harness/tree/tree.h"
#include "reference_impl/train/commit.h"

namespace ckptcheck::reference {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kOptimizerFile = "optimizer.safetensors";
inline constexpr const char* kMastersFile = "master_weights.safetensors";
inline constexpr const char* kEmaFile = "ema.safetensors";
inline constexpr const char* kGradientsFile = "gradients.safetensors";
inline constexpr const char* kStateFile = "training_state.json";

// The contents of a checkpoint's files, as docs/reference-trainer.md describes them.
struct Checkpoint {
  fs::path folder;  // where it was read, for errors
  Value config;
  Tree weights;
  Tree optimizer;
  Value state;
  Tree masters, ema, gradients;  // each is empty, and has no file, unless the run has that state

  Node config_node() const { return {config, (folder / kConfigFile).string()}; }
  Node state_node() const { return {state, (folder / kStateFile).string()}; }
};

// Every file that a checkpoint can have, but for the manifest.
Words checkpoint_files();

// A copy whose tensors no longer read from files or from a run's buffers.
Checkpoint in_memory(Checkpoint checkpoint);

void write_checkpoint(const Checkpoint& checkpoint, const fs::path& folder, const Disk& disk = {});

// Verifies every file against the manifest first.
Checkpoint read_checkpoint(const fs::path& folder);

// The config and weights of a Hugging Face folder, sharded or not, or of one of our checkpoints.
Checkpoint read_model_folder(const fs::path& folder);

}  // namespace ckptcheck::reference
