#pragma once

#include "harness/case/case.h"
#include "harness/case/matrix.h"
#include "harness/launch/trainer_file.h"

namespace ckptcheck {

// Reads the cases that the arguments name: files, folders, or families and cases under `built_in`. With no
// argument, the built-in ones that are about this kind of trainer. A folder's trainer file is passed over. An
// argument that names no case throws an Error.
std::vector<Case> discover_cases(const Words& arguments, const fs::path& built_in, const TrainerFile& trainer,
                                 const Axes& axes);

// Keeps the cases whose names equal or match one of the globs. A glob that selects none throws an Error.
void keep_only(std::vector<Case>& cases, const Words& globs);

// Keeps one of `count` parts, which together hold each case once. `index` counts from 1.
void keep_shard(std::vector<Case>& cases, std::size_t index, std::size_t count);

}  // namespace ckptcheck
