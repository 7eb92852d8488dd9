#pragma once

#include "harness/discover/sightings.h"

// Where the probe is to count the steps of a script that has stepped no optimizer.
namespace ckptcheck {

struct StepLines {
  std::string place;  // "FILE:LINE", or "FILE:LINE,LINE" for loops that follow each other
  std::optional<std::string>
      after_save;  // the place to take if the script turns out to save before it trains
};

// Empty unless it saves again and again in a loop.
std::optional<StepLines> find_step_lines(const Sightings& seen);

// Whether the resume began with the very step in which `cut` was saved, as it must if that had yet to train.
bool begins_one_step_early(const Sightings& resumed, const Sightings& fresh, std::int64_t cut);

}  // namespace ckptcheck
