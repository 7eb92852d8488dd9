#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

// Whether the file is a Hugging Face index of shards, such as model.safetensors.index.json.
bool is_shard_index(const fs::path& file);

// Whether none of its shards is there. transformers leaves the index behind when it saves one file over
// shards, and a download of one format often takes the other's index too.
bool is_stale_index(const fs::path& index);

// The tensors of every shard, under their own keys. `files` lists the index and the shards.
Checkpoint read_shards(const fs::path& index);

// Whether it is named as the shards that an index lists are: model-00001-of-00003.safetensors.
bool is_named_like_a_shard(std::string_view name);

// Throws an Error if a name such as model-00001-of-00003.safetensors counts a file that is not among them.
void require_numbered_shards(const fs::path& folder, const Words& names);

}  // namespace ckptcheck
