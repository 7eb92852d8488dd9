#pragma once

#include "harness/pin/pin.h"
#include "harness/run/workspace.h"

namespace ckptcheck {

struct PinOutcome {
  Findings findings;  // why there is no pin
  Words notes;
};

// Runs the trainer, and fills `pin.folder`, which must not exist, and the rest of `pin`. It tries each of the
// `cuts` until the trainer saves there. `log` is told what is being run. Throws an Error if the files cannot
// be pinned.
PinOutcome make_pin(const Setup& setup, Workspace& workspace, const std::vector<std::int64_t>& cuts, Pin& pin,
                    const std::function<void(const std::string&)>& log);

}  // namespace ckptcheck
