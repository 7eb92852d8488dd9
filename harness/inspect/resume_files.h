#pragma once

#include "harness/inspect/inventory.h"
#include "harness/tree/finding.h"

namespace ckptcheck {

// Adds what Trainer, Accelerate or PEFT would miss beside the weights in the checkpoint's folder `name`.
void find_missing_resume_files(const Checkpoint& checkpoint, const std::string& name,
                               const FolderContents& folder, Findings& findings);

}  // namespace ckptcheck
