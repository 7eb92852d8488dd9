#pragma once

#include "harness/discover/discovered.h"
#include "harness/pin/pin.h"

// How a pin says to start the trainer, when `run upgrade` is not told.
namespace ckptcheck {

// These two return a note if they cannot store it, or only in part.
std::optional<std::string> pin_trainer_file(const TrainerFile& trainer, Pin& pin);
std::optional<std::string> pin_discovered_command(const Discovered& discovered, const TrainerFile& trainer,
                                                  Pin& pin);

// Its command runs in the current folder. Throws an Error if the pin has none.
TrainerFile pinned_trainer(const Pin& pin);

}  // namespace ckptcheck
