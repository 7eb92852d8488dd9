#pragma once

#include "harness/compare/compare.h"
#include "harness/expect/evidence.h"

namespace ckptcheck {

// Compares the last checkpoints of a resumed run and its control, since some lost state never moves the loss.
// Metadata and what a preset or the trainer file ignores are left out, and listed in the verdict. Throws
// Unproven if they differ or cannot be read.
void require_same_final_checkpoint(const Evidence& evidence, const RunResult& last, const Control& control,
                                   const Tolerance& tolerance, Verdict& verdict);

// The same for the other files and folders in the control's output whose names match, such as a best model.
void require_same_kept_files(const Evidence& evidence, const RunResult& last, const Control& control,
                             const Words& globs, const Tolerance& tolerance, Verdict& verdict);

}  // namespace ckptcheck
