#pragma once

#include "harness/discover/trials.h"

namespace ckptcheck {

// Of the signals that the script handles, sets the one on which it saves and exits.
void choose_signal(Discovered& discovered, const Observed& observed, Trials& trials);

}  // namespace ckptcheck
