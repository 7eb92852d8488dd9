#include "reference_impl/train/preemption.h"

#include <atomic>
#include <csignal>

namespace ckptcheck::reference {
namespace {

std::atomic<bool> preempted{false};

}  // namespace

void listen_for_preemption(int flags) {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { preempted = true; };
  action.sa_flags = SA_RESTART | flags;
  sigaction(SIGTERM, &action, nullptr);
}

bool is_preempted() { return preempted; }

}  // namespace ckptcheck::reference
