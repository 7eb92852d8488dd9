#pragma once

#include "harness/tree/tree.h"

// What the Hugging Face libraries call the files of a model's folder.
namespace ckptcheck {

// Those of a folder's files that hold a model's weights or are their index, in the order in which a loader
// looks for them. Variants such as model.fp16.safetensors follow the plain names, and adapters come last.
Words in_load_order(Words names);

// Whether one loader chooses between the two: they are of one library and of one variant.
bool are_alternatives(std::string_view a, std::string_view b);

bool is_adapter_file(std::string_view file);

// The files that hold a model's weights when they are not sharded, such as unet/model.safetensors: one at
// most for each folder, and none where there are shards.
Words weights_files(const Tree& tree);

// The adapter files that PEFT passes over, such as adapter_model.bin beside adapter_model.safetensors.
Words ignored_adapters(const Tree& tree);

// Gives the keys in a weights file the form that shards would: unet/model.safetensors/w becomes unet/w.
void lift(Tree& tree, const std::string& file);
std::string lifted(std::string_view key, const Words& files);

// Whether the key lies in a file that describes a model, but holds none of its state: config.json, a
// tokenizer.
bool describes_model(std::string_view key);

// The start of a key up to the name of a file that can hold tensors, if it has one and lies inside it.
std::string_view file_of(std::string_view key);

// Whether such a file is one that holds a model's weights, or their index.
bool is_weights_file(std::string_view file);

// What lies under `key`, joined to it by a slash or by a dot. The name of a weights file may be left out.
// Throws an Error, with the choices, if that is nothing; `name` starts the message.
Tree select_subtree(Tree tree, std::string key, std::string_view name);

}  // namespace ckptcheck
