#pragma once

#include "harness/discover/saves.h"

namespace ckptcheck {

// The lines of code that make optimizers which a resume rightly passes over: each is made after a save, fits
// parameters of its own, and is done before the training goes on. `resumed` is a run that went on from a
// save.
Words find_side_optimizers(const Sightings& fresh, const Series& checkpoints, const Sightings& resumed);

// The lines of code that make the first optimizer of a later stage, after which no earlier optimizer steps. A
// resume into that stage need not make those.
Words find_stage_optimizers(const Sightings& fresh);

}  // namespace ckptcheck
