#pragma once

#include "harness/launch/process.h"

namespace ckptcheck {

// Starts a command in a process group of its own, and sets `child`. The command is held until `before_start`
// has returned, which must not throw. Returns 0, or the errno that kept it from starting.
int spawn(const Launch& launch, pid_t& child, const std::function<void()>& before_start);

}  // namespace ckptcheck
