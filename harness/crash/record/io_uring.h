#pragma once

#include "harness/crash/record/tracee.h"

// An event loop, such as that of PyTorch's rendezvous, uses io_uring and touches no file.
namespace ckptcheck::crash {

// At io_uring_setup: whether the ring would take requests that we cannot read, as when the kernel polls it.
bool hides_its_queue(const Tracee& tracee);

// At io_uring_enter: whether every slot of the ring can be read, and no request there can change a file.
bool submits_no_change(const Tracee& tracee);

}  // namespace ckptcheck::crash
