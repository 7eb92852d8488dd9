#pragma once

#include "harness/run/run_result.h"

// What is known about a run beyond the files that it wrote, kept beside them: docs/formats.md.
namespace ckptcheck {

void store_run(const RunResult& run);

// For a run that left no record. Call it while handling the exception that says why.
void store_failure(const RunRequest& request);

// Gives what `execute` gave, or throws what it threw. The folder may have been moved since.
RunResult load_run(const RunRequest& request, const TrainerFile& trainer, TrainerTraits& traits);

// Refuses a kept file of a later release.
void check_kept_version(const Node& root);

inline constexpr std::int64_t kKeptVersion = 1;

}  // namespace ckptcheck
