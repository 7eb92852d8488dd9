#pragma once

#include "harness/formats/checkpoint.h"

// The files of DeepSpeed's ZeRO checkpoints.
namespace ckptcheck::zero {

// The names of files, by their rank among the data-parallel ranks.
using RankFiles = std::map<std::int64_t, std::string>;

// The files in the folder of one tag, by their model-parallel rank.
struct Save {
  std::string folder;  // relative to the checkpoint
  std::map<std::int64_t, RankFiles> optimizers, models;
};

// Those that were made with ZeRO, in a folder that was read file by file.
std::vector<Save> saves_in(const Checkpoint& folder);

// How many data-parallel ranks the files say that there were, and the key that says so; 0 if none does.
std::pair<std::int64_t, std::string> stated_ranks(const Checkpoint& folder, const Save& save);

// Throws an Error that names the files which the save lacks.
void require_all_files(const Checkpoint& folder, const Save& save);

// The same for every save. People delete all the optimizer's files to publish a model, so a save with none
// can be let through.
enum class WithoutPartitions { kAllowed, kRefused };
void require_whole_saves(const Checkpoint& folder, WithoutPartitions without);

}  // namespace ckptcheck::zero
