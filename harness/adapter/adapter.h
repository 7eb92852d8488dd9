#pragma once

#include "harness/adapter/config.h"
#include "harness/tree/tree.h"

namespace ckptcheck::peft {

// The LoRA tensors of one module, as PEFT stores them.
struct Layer {
  std::string name;
  Tensor a, b;
  std::optional<Tensor> bias, magnitude;
  double scale = 1;
  bool is_embedding = false;
};

// A saved LoRA adapter. Names are those of the model without PEFT's wrappers.
struct Adapter {
  fs::path folder, file;
  LoraConfig config;
  std::vector<Layer> layers;
  Tree copies;        // the tensors of `modules_to_save`, which are tied to nothing
  Tree replacements;  // those that are loaded into the base's own: biases and embeddings
};

// Takes the adapter's folder, a file in it, or a folder with just one adapter directly below it. Throws an
// Error if a tensor is unknown, or disagrees with the config.
Adapter read_adapter(const fs::path& path);

}  // namespace ckptcheck::peft
