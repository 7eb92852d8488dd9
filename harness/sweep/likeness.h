#pragma once

#include "harness/expect/evidence.h"

namespace ckptcheck {

// How far a run went: its updates, or else the steps that it logged.
std::int64_t progress_of(const RunResult& run);

// Throws Unproven unless a run from a crashed folder ends up as the one from an intact folder does: a FAIL if
// it differs, and otherwise because that cannot be told. It may remove leftovers from the run's checkpoint.
void require_same_ending(const Evidence& evidence, const RunResult& run, const Control& intact,
                         Verdict& verdict);

}  // namespace ckptcheck
