#pragma once

#include "harness/run/run_result.h"

namespace ckptcheck {

// Splits the branch of a view RUN.out into the file or the folder that it starts with, and the key inside
// that. A part may be a glob that matches one entry. Throws an Error if the run left no such thing.
std::pair<fs::path, std::string> find_written(const RunResult& run, const View& view);

}  // namespace ckptcheck
