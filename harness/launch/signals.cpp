#include "harness/launch/signals.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include "harness/launch/process.h"
#include "harness/launch/slurm_jobs.h"
#include "harness/supervisor/options.h"

namespace ckptcheck {
namespace {

using namespace std::chrono_literals;

bool is_supervisor(pid_t process) {
  std::error_code gone;
  return fs::read_symlink(fmt::format("/proc/{}/exe", process), gone).filename() == supervisor::kProgram;
}

bool is_idle(pid_t process) {
  std::ifstream file(fmt::format("/proc/{}/stat", process));
  std::string line;
  std::getline(file, line);
  const std::size_t name_end = line.rfind(") ");
  return name_end == std::string::npos || line[name_end + 2] == 'S' || line[name_end + 2] == 'Z';
}

}  // namespace

void send_signal(const ProcessTree& tree, int signal, bool to_group) {
  if (tree.slurm != nullptr && tree.slurm->submits()) return tree.slurm->signal_batch_jobs(signal);
  const bool is_traced = is_supervisor(tree.leader);
  if (!is_traced && tree.slurm == nullptr)
    return void(to_group ? killpg(tree.leader, signal) : kill(tree.leader, signal));
  std::vector<pid_t> sruns;  // on SIGTERM, one would kill its tasks at once
  for (const pid_t process : tree.members()) {
    const Kinship kin = kinship_of(process).value_or(Kinship{});
    const bool is_main = (is_traced ? kin.parent : process) == tree.leader;
    if ((is_traced && process == tree.leader) || !(to_group ? getpgid(process) == tree.leader : is_main))
      continue;
    kin.is_srun&& tree.slurm != nullptr ? sruns.push_back(process) : void(kill(process, signal));
  }
  if (!sruns.empty()) tree.slurm->signal_steps_of(sruns, signal);
}

void wait_until_idle(const ProcessTree& tree) {
  constexpr int kLooks = 5;  // one process may wake another between two of them
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  for (int idle = 0;
       idle < kLooks && std::chrono::steady_clock::now() < deadline && interrupt_signal() == 0;) {
    std::this_thread::sleep_for(10ms);
    idle = std::ranges::all_of(tree.members(), is_idle) ? idle + 1 : 0;
  }
}

}  // namespace ckptcheck
