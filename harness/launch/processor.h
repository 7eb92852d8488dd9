#pragma once

#include "harness/launch/probe.h"

namespace ckptcheck {

// Its model, which decides the kernels that a numerical library picks.
std::string processor_name();

// Has those libraries pick their plainest kernels, which round as those of another machine would.
void choose_other_kernels(Environment& environment);

}  // namespace ckptcheck
