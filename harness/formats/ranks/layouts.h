#pragma once

#include "harness/formats/checkpoint.h"

// Layouts in which every rank writes files of its own. Each function works on a folder that was read file by
// file.
namespace ckptcheck {

// Joins the layouts below. Throws an Error that names the missing files if one of them, or a save of ZeRO,
// has only some of its ranks.
Checkpoint with_ranks_joined(Checkpoint folder);

// The layout of torch_checkpointing, which torchtitan uses: metadata.pkl, and ITEM_RANK.pt. Keys start with
// ITEM.
void join_items(Checkpoint& folder);
bool lists_items(const Tree& tree, const std::string& file);  // whether the file is such metadata

// The safetensors files shard-RANK-model-... of PyTorch's Hugging Face writer. Keys start with their folder.
void join_export_pieces(Checkpoint& folder);

// Files of DTensors or ShardedTensors whose names differ only in a rank. Keys start with that name, without
// the rank and the world size. Returns whether there were any.
bool join_numbered_files(Checkpoint& folder);

}  // namespace ckptcheck
