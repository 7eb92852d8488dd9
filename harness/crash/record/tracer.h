#pragma once

#include "harness/crash/orders.h"

namespace ckptcheck::crash {

// Runs the command, records its process tree until the command ends, and returns its wait status. If it
// cannot be traced it runs all the same, and the recording says so.
//
// A process outside the tree, such as a forked run of --fast, can join. CKPTCHECK_RECORDER is "PID:FILE": it
// sends SIGRTMIN to the first, waits until it is traced, and loads the second as a seccomp filter.
int record(const Orders& orders);

}  // namespace ckptcheck::crash
