#pragma once

#include "harness/discover/saves.h"

namespace ckptcheck {

// The lines of code that make optimizers which a resume rightly passes over: each is made after a save, fits
// parameters of its own, and is done before the training goes on. `resumed` is a run that went on from a
// save.
Words find_side_optimizers(const Sightings& fresh, const Series& checkpoints, const Sightings& resumed);

}  // namespace ckptcheck
