#pragma once

#include "harness/tree/text.h"

namespace ckptcheck {

// Whether a command is one that starts several ranks.
bool uses_launcher(const Words& command);

}  // namespace ckptcheck
