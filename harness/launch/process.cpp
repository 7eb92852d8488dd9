#include "harness/launch/process.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include "harness/launch/log.h"
#include "harness/launch/slurm_jobs.h"
#include "harness/launch/subreaper.h"

namespace ckptcheck {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// A launcher such as torchrun needs a moment after SIGTERM to end workers that are in other groups.
constexpr Seconds kGrace{2};

constexpr Seconds kNap{0.02};
constexpr Seconds kWatchfulNap{0.001};

std::atomic<int> interrupted_by{0};

// Follows a command to its end, or ends it.
Exit supervise(const Launch& launch, Subreaper& subreaper, const ProcessTree& tree) {
  using Kind = Exit::Kind;
  const auto is_done = [&] { return launch.watch && launch.watch(tree); };
  // The watch has its first turn before the command starts, or a quick one could finish unseen.
  if (is_done()) return {Kind::kEnded};
  subreaper.start();
  const auto start = Clock::now();
  Seconds guarded{0};
  for (Seconds waited{0}; waited.count() <= launch.timeout && interrupted_by == 0;
       waited = Clock::now() - start) {
    const Seconds nap = launch.watch ? std::clamp(waited / 16, kWatchfulNap / 2, kWatchfulNap) : kNap;
    const std::optional<Exit> own = subreaper.wait(nap);
    if (const std::optional<Exit> exit = tree.slurm != nullptr ? tree.slurm->ending(own) : own) return *exit;
    if (own) std::this_thread::sleep_for(kNap);  // its batch job goes on
    if (is_done()) {
      tree.kill_members();
      return {Kind::kEnded};
    }
    if (waited - guarded < kNap) continue;
    guarded = waited;
    thin_log(launch.log);
    if (launch.guard) launch.guard();
  }
  if (const std::optional<Exit> exit = subreaper.wait({}); exit && !launch.slurm.submits) return *exit;
  const std::string last_words = log_tail(launch.log);
  killpg(tree.leader, SIGTERM);
  killpg(tree.leader, SIGCONT);
  for (const auto end = Clock::now() + kGrace; Clock::now() < end && !subreaper.wait(kNap);)
    thin_log(launch.log);
  tree.kill_members();
  return {interrupted_by != 0 ? Kind::kInterrupted : Kind::kTimedOut, 0, last_words};
}

}  // namespace

std::string Exit::text() const {
  switch (kind) {
    case Kind::kExited:
      return fmt::format("exited with code {}", code);
    case Kind::kSignalled:
      return fmt::format("was killed by signal {} ({})", code, strsignal(code));
    case Kind::kTimedOut:
      return "did not finish in time";
    case Kind::kNotStarted:
      return "could not be started: " + std::generic_category().message(code);
    case Kind::kEnded:
      return "was ended after a save";
    case Kind::kInterrupted:
      break;
  }
  return "was interrupted";
}

Exit run_process(const Launch& launch) {
  if (interrupted_by != 0) return {Exit::Kind::kInterrupted};
  ProcessTree tree;
  Launch marked = launch;
  marked.environment[ProcessTree::kMarkVariable] = tree.mark;
  std::optional<SlurmJobs> slurm;
  if (launch.slurm) tree.slurm = &slurm.emplace(marked, tree.mark);
  Exit exit;
  std::exception_ptr trouble;
  try {
    Subreaper subreaper(marked);
    tree.subreaper = subreaper.process();
    tree.leader = subreaper.leader();
    exit = tree.leader != 0 ? supervise(launch, subreaper, tree) : subreaper.wait({}).value();
  } catch (const std::exception&) {
    trouble = std::current_exception();
  }
  tree.kill_marked();
  shorten_log(launch.log);
  if (trouble) std::rethrow_exception(trouble);
  return exit;
}

int free_port() {
  static std::mutex mutex;
  static std::set<int> handed_out;
  constexpr std::size_t kRemembered = 1000;
  const std::scoped_lock lock(mutex);
  if (handed_out.size() > kRemembered) handed_out.clear();
  while (true) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* general = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool bound = descriptor >= 0 && bind(descriptor, general, size) == 0 &&
                       getsockname(descriptor, general, &size) == 0;
    if (descriptor >= 0) close(descriptor);
    if (!bound) fail_system_call("{port}", "cannot find a free port");
    if (handed_out.insert(ntohs(address.sin_port)).second) return ntohs(address.sin_port);
  }
}

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { interrupted_by = signal; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    struct sigaction before{};
    sigaction(signal, nullptr, &before);
    if (signal != SIGHUP || before.sa_handler != SIG_IGN)
      sigaction(signal, &action, nullptr);  // honour nohup
  }
  std::signal(SIGCHLD, SIG_DFL);  // if our parent ignored it, exit codes would be thrown away
}

int interrupt_signal() { return interrupted_by; }

}  // namespace ckptcheck
