#include "harness/launch/srun.h"

#include <poll.h>

#include <chrono>
#include <csignal>

#include "harness/launch/process_tree.h"

namespace ckptcheck {
namespace {

bool is_below(Kinship kin, pid_t ancestor) {
  while (kin.parent > 1 && kin.parent != ancestor) kin = kinship_of(kin.parent).value_or(Kinship{});
  return kin.parent == ancestor;
}

}  // namespace

void end_sruns_below(pid_t ancestor) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(15);
  for (int round = 0; std::chrono::steady_clock::now() < deadline; ++round) {
    // The callback must be small, or std::function would allocate.
    struct {
      pid_t ancestor;
      bool asks;
      bool found = false;
    } search{ancestor, round % 50 == 0};
    for_each_number_in("/proc", [&search](pid_t process, int /*listing*/) {
      const std::optional<Kinship> kin = kinship_of(process);
      if (!kin || !kin->is_srun || kin->is_zombie || !is_below(*kin, search.ancestor)) return;
      search.found = true;
      // Each srun forks one more, which cleans up if the first is killed.
      if (search.asks && !kinship_of(kin->parent).value_or(Kinship{}).is_srun) kill(process, SIGTERM);
      if (search.asks) kill(process, SIGCONT);
    });
    if (!search.found) return;
    poll(nullptr, 0, 20);
  }
}

}  // namespace ckptcheck
