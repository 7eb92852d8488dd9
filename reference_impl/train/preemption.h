#pragma once

// SIGTERM asks the trainer to save and exit. The handler only notes it, and the loop acts between two steps.
namespace ckptcheck::reference {

// `flags` are further ones for sigaction.
void listen_for_preemption(int flags = 0);
bool is_preempted();

}  // namespace ckptcheck::reference
