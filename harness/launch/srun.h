#pragma once

#include <sys/types.h>

namespace ckptcheck {

// Has each srun below a process kill its tasks and give up its place in the queue, which it cannot do on
// SIGKILL. Returns when they have, or after 15 s. It allocates nothing, so a subreaper can call it.
void end_sruns_below(pid_t ancestor);

}  // namespace ckptcheck
