#pragma once

#include "harness/cases/case.h"

namespace ckptcheck {

// Reads the cases that the arguments name: files, folders, or families and cases under `built_in`. With no
// argument, all that are built in. A folder's `trainer_file` is passed over. An argument that names no case
// throws an Error.
std::vector<Case> discover_cases(const Words& arguments, const fs::path& built_in,
                                 const fs::path& trainer_file);

// Keeps the cases whose names equal or match one of the globs. A glob that selects none throws an Error.
void keep_only(std::vector<Case>& cases, const Words& globs);

}  // namespace ckptcheck
