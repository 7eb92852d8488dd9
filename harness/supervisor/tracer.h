#pragma once

#include <functional>

#include "harness/supervisor/options.h"

namespace ckptcheck::supervisor {

// Calls `become_command`, which must not return, in a child whose process tree is redirected or recorded as
// the options say. Returns the child's wait status. If tracing is not permitted, a command that is only to be
// recorded runs all the same and the recording says so; for one that is to be redirected this throws an
// Error.
//
// A process outside the tree, such as a forked run of --fast, can join. CKPTCHECK_TRACER is "PID:FILE...": it
// sends SIGRTMIN to the first, waits until it is traced, and loads each file as a seccomp filter.
int trace(const Options& options, const std::function<void()>& become_command);

}  // namespace ckptcheck::supervisor
