#pragma once

#include <optional>

#include "harness/tree/tree.h"

// What the Hugging Face libraries call the files of a model's folder.
namespace ckptcheck {

// The file that holds a folder's weights when they are not sharded, such as model.safetensors. Its keys are
// those that shards would have.
std::optional<std::string> weights_file(const Tree& folder);

// Moves what lies under a key up to the top.
void lift(Tree& tree, const std::string& key);

// Whether the key lies in a file that describes a model, but holds none of its state: config.json, a
// tokenizer.
bool describes_model(std::string_view key);

// Whether the key starts with the name of a file that can hold tensors.
bool is_in_file(std::string_view key);

// What lies under `key`, joined to it by a slash or by a dot. Throws an Error, with the choices, if that is
// nothing; `name` starts the message.
Tree select_subtree(const Tree& tree, std::string key, std::string_view name);

}  // namespace ckptcheck
