#pragma once

#include "harness/launch/process_tree.h"

// Signalling a command as a scheduler does. ckptcheck's own supervisor is no part of it.
namespace ckptcheck {

// To its process group, or to the process that the command started. Slurm delivers it to what Slurm runs.
void send_signal(const ProcessTree& tree, int signal, bool to_group);

// Returns once all its processes are asleep or gone, or after a few seconds. A signal has then had its
// effects: a launcher has passed it on, a worker has died of it, and a handler has returned.
void wait_until_idle(const ProcessTree& tree);

}  // namespace ckptcheck
