#pragma once

#include "harness/judge/upgrade/upgrade.h"

// What each of today's steps is given, against the pinned resume's. Steps count from the resume.
namespace ckptcheck {

struct Inputs {
  // The first in each component. These are exact on any machine: the samples, the learning rates and the
  // optimizer's settings.
  Divergences wrong;
  // These need not matter, since another machine or a refactor may change them. They explain a loss that
  // differs: an RNG that is drawn from, a batch of floats, a model that is not in training mode.
  Divergences suspect;
  bool shows_data = false, shows_rates = false;
  bool batches_are_exact = true;
};

Inputs compare_inputs(const Trace& today, const Trace& pinned, const Policy& policy);

}  // namespace ckptcheck
