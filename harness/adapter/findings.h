#pragma once

#include "harness/adapter/cause.h"
#include "harness/tree/finding.h"

namespace ckptcheck::peft {

// One finding for all the keys that have the same cause.
Finding finding_of(const Cause& cause, const Words& keys, const LoraConfig& config);

// For a model that fits, but would fit just as well if nothing had been merged.
Finding without_effect(bool is_zero);

}  // namespace ckptcheck::peft
