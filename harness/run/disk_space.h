#pragma once

#include "harness/run/run_result.h"

// A run that lacked disk space says nothing about the trainer, and one that writes without end must not
// take all that there is.
namespace ckptcheck {

// Throws Unproven if the disk of the working folder is full.
void require_disk_space(const RunResult& run);

// The same if a run that went wrong says that a write found no space, which it may have freed again since, or
// if it failed and no checkpoint fits now.
// What the case expects it to say does not count, and nor does a line that a sound run has printed too.
void judge_disk_space_complaints(const RunResult& run, TrainerTraits& traits);

// Throws an Error if a trace or `metrics` has outgrown what can be read, and leaves only that file's start.
void require_no_flood(const RunResult& run, const fs::path& metrics);

}  // namespace ckptcheck
