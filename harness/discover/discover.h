#pragma once

#include "harness/discover/discovered.h"
#include "harness/run/workspace.h"

// From a training command to its trainer file, by observation: docs/verdicts.md.
namespace ckptcheck {

// What is known of a command before it has run in the current folder. Its trainer serves to make the
// workspace.
Discovered undiscovered(const Words& command);

// Runs the command several times, isolated, and ends with its trainer in `setup`, which must be the
// workspace's own and have a deadline. What cannot be found is thrown as Unproven, and `discovered` keeps the
// rest.
void discover(Discovered& discovered, const std::optional<Words>& resume_with, Setup& setup,
              Workspace& workspace, std::function<void(const std::string&)> on_progress);

}  // namespace ckptcheck
