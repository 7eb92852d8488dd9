#pragma once

#include "harness/run/run_result.h"

namespace ckptcheck {

// What a finished run left in its output folder, for its record. Its logs are left out.
std::map<std::string, RunFile> list_files(const RunResult& run, const TrainerFile& trainer);

}  // namespace ckptcheck
