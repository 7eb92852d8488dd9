#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

// Whether the file is a Hugging Face index of shards, such as model.safetensors.index.json.
bool is_shard_index(const fs::path& file);

// transformers leaves the index behind when it saves one file over shards.
bool is_stale_index(const fs::path& index);

// The tensors of every shard, under their own keys. `files` lists the index and the shards.
Checkpoint read_shards(const fs::path& index);

// Throws an Error if a name such as model-00001-of-00003.safetensors counts a file that is not among them.
void require_numbered_shards(const fs::path& folder, const Words& names);

}  // namespace ckptcheck
