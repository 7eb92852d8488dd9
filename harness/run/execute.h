#pragma once

#include "harness/crash/fault_injection.h"
#include "harness/run/stop_after_save.h"
#include "harness/run/workspace.h"

namespace ckptcheck {

struct RunRequest {
  const RunPlan& plan;
  const RunResult* parent;  // which must have succeeded
  fs::path case_folder;
  std::string folder_name;
  std::optional<StopRule> stop_rule;  // for a trainer with no {stop}
  crash::Injection injection;         // for a run that is recorded
  bool takes_newest =
      false;  // it is given the newest path that looks like a checkpoint, as a restart script would
  bool is_laid_out = false;  // its folder is ready, and is not its parent's
};

// Every run of a case works in CASE_FOLDER/out, which is then moved to CASE_FOLDER/runs/NAME. So a run
// resumes at the path at which its parent stopped.
RunResult execute(const RunRequest& request, const Setup& setup, Workspace& workspace, TrainerTraits& traits);

}  // namespace ckptcheck
