#pragma once

#include "harness/cases/run_result.h"

// A run that lacked room to write says nothing about the trainer, and one that writes without end must not
// take all the room there is.
namespace ckptcheck {

// Throws Unproven if the disk of the working folder is full.
void require_room(const RunResult& run);

// The same if the run's end shows that a write found no room. A trainer may have freed it again since.
void require_no_complaint_of_room(const RunResult& run);

// Throws an Error if a trace or `metrics` has outgrown what can be read, and leaves only that file's start.
void require_no_flood(const RunResult& run, const fs::path& metrics);

}  // namespace ckptcheck
