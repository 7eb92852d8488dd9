#pragma once

#include <optional>

#include "harness/adapter/recognise.h"

namespace ckptcheck::peft {

// The weights that a loader takes from a file or a folder, and what its config.json says about them.
struct Model {
  std::string path;
  Tree weights;  // tensors only
  Form form = Form::kPlain;
  std::string architecture;  // its class; empty if unknown
  std::optional<bool> tie_word_embeddings;
  bool has_adapter_beside = false;
  Words notes;
};

// Throws an Error if it is quantised, or if it has neither weights nor an adapter.
Model open_model(const fs::path& path, const std::optional<std::string>& subtree);

}  // namespace ckptcheck::peft
