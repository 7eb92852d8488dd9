#pragma once

#include "harness/discover/trials.h"

// The options that say how long a script runs, and how often it saves.
namespace ckptcheck {

// The option that makes the run longer, once a run has shown that it does. Experiments need it to find state
// that acts late.
std::optional<Length> find_length(const Discovered& discovered, const Observed& observed, Trials& trials);

// What to change in a command that saves too seldom.
std::string advice_on_saving(const Sightings& sightings, bool ended_by_itself);

}  // namespace ckptcheck
