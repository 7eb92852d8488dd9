#include "harness/crash/record/tracer.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <deque>
#include <set>

#include "harness/crash/record/observer.h"

namespace ckptcheck::crash {
namespace {

constexpr long kOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
                          PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD |
                          PTRACE_O_EXITKILL;

std::string not_permitted(const char* means, int error) {
  return fmt::format("tracing is not permitted here ({}: {})", means, std::generic_category().message(error));
}

// Ranks that happen to finish in a safe order would hide a missing barrier. So the later a process was
// started, the longer it is held, and the first rank, which usually marks a checkpoint complete, runs ahead.
class Laggards {
 public:
  // True if the thread must wait for `release_due`.
  bool holds(const Tracee& tracee, pid_t leader, const std::set<pid_t>& alive) {
    constexpr std::size_t kMostProcesses = 16;
    constexpr std::chrono::milliseconds kLag{250};
    const pid_t process = status_number(tracee.thread(), "Tgid");
    if (process == leader || (!until_.contains(process) && until_.size() == kMostProcesses)) return false;
    if (!until_.contains(process)) {
      const bool has_older_sibling = std::any_of(alive.begin(), alive.lower_bound(process), [&](pid_t other) {
        return status_number(other, "PPid") == status_number(process, "PPid");
      });
      until_[process] = Clock::now() + (has_older_sibling ? 2 * kLag : kLag);
    }
    if (Clock::now() >= until_[process]) return false;
    held_.emplace(until_[process], tracee.thread());
    tick(true);
    return true;
  }

  void release_due(std::deque<pid_t>& waiting) {
    while (!held_.empty() && held_.begin()->first <= Clock::now()) {
      waiting.push_back(held_.extract(held_.begin()).mapped());
      if (held_.empty()) tick(false);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Interrupts waitpid.
  static void tick(bool on) {
    struct sigaction action{};
    action.sa_handler = [](int /*signal*/) {};
    sigaction(SIGALRM, &action, nullptr);
    const timeval period{0, on ? 20'000 : 0};
    const itimerval timer{period, period};
    setitimer(ITIMER_REAL, &timer, nullptr);
  }

  std::map<pid_t, Clock::time_point> until_;
  std::multimap<Clock::time_point, pid_t> held_;
};

// Calls on followed files go one at a time, so that the journal has the order in which they took effect.
class Tracer {
 public:
  Tracer(Observer& observer, Injection injection) : observer_(observer), injection_(std::move(injection)) {}

  int run(pid_t leader) {
    leader_ = leader;
    while (true) {
      laggards_.release_due(waiting_);
      while (holder_ == 0 && !waiting_.empty()) {
        const pid_t next = waiting_.front();
        waiting_.pop_front();
        entered(next);
      }
      int status = 0;
      const pid_t thread = waitpid(-1, &status, __WALL);
      if (thread < 0 && errno == EINTR) continue;
      if (thread < 0) fail_system_call("ptrace", "lost the trainer");
      if (WIFSTOPPED(status)) {
        alive_.insert(thread);
        stopped(thread, WSTOPSIG(status), status >> 16);
      } else if (thread == leader) {
        return status;
      } else {
        alive_.erase(thread);
        drop(thread);
      }
    }
  }

 private:
  static void resume(pid_t thread, long signal = 0) { ptrace(PTRACE_CONT, thread, nullptr, signal); }

  void drop(pid_t thread) {
    pending_.erase(thread);
    std::erase(waiting_, thread);
    if (holder_ == thread) holder_ = 0;
  }

  void stopped(pid_t thread, int signal, int event) {
    if (event == PTRACE_EVENT_SECCOMP) return entered(thread);
    if (signal == (SIGTRAP | 0x80)) return left(thread);
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
      ptrace(PTRACE_LISTEN, thread, nullptr, nullptr);
      return;
    }
    if (event == PTRACE_EVENT_EXEC) drop(thread);  // another thread may have taken its place
    resume(thread, event == 0 ? signal : 0);
  }

  // A call that cannot be followed is about to fail, or its thread is dead. If not, the replay will differ.
  void entered(pid_t thread) {
    if (holder_ != 0) return waiting_.push_back(thread);
    try {
      const std::optional<Pending> pending = observer_.foresee(Tracee(thread));
      if (!pending) return resume(thread);
      if (injection_.kind == Injection::Kind::kLateRanks && pending->operation.number > 0 &&
          pending->operation.action == Action::kWrite && laggards_.holds(pending->tracee, leader_, alive_))
        return;
      if (pending->operation.number > 0 && interferes(*pending)) return resume(thread);
      // A splice may wait for another process to fill its pipe.
      if (pending->tracee.call()->name != "splice") holder_ = thread;
      pending_.insert_or_assign(thread, *pending);
      ptrace(PTRACE_SYSCALL, thread, nullptr, nullptr);
    } catch (const std::runtime_error&) {
      resume(thread);
    }
  }

  void left(pid_t thread) {
    if (const auto found = pending_.find(thread); found != pending_.end()) {
      const Pending& pending = found->second;
      try {
        observer_.confirm(pending, pending.tracee.result());
        if (shortened_ == thread) {
          shortened_ = 0;
          pending.tracee.set_third_argument(pending.tracee.argument(2));
          observer_.refused(pending.operation, ENOSPC);
        }
      } catch (const std::runtime_error& error) {
        // If the thread was killed, the replay tells whether its call took effect.
        unsigned long unused = 0;
        const bool is_alive = ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &unused) == 0;
        if (is_alive && pending.operation.node != kElsewhere)
          observer_.unseen(fmt::format("could not be followed ({})", error.what()), pending.operation);
      }
    }
    drop(thread);
    resume(thread);
  }

  // True if the call is not to be made.
  bool interferes(const Pending& pending) {
    using enum Injection::Kind;
    const Operation& operation = pending.operation;
    const Tracee& tracee = pending.tracee;
    if (injection_.kind <= kLateRanks || operation.number < injection_.number) return false;
    if (injection_.kind == kKill) {
      for (const pid_t each : alive_) kill(each, SIGKILL);
      return true;
    }
    if (injection_.kind == kOneError && struck_) return false;
    if (injection_.kind == kFullDisk) {
      const bool grows = operation.action == Action::kWrite || operation.action == Action::kMakeFolder;
      if (struck_ ? !grows : !operation.can_run_out_of_space()) return false;
      const bool has_count = tracee.call()->name == "write" || tracee.call()->name == "pwrite64";
      if (!struck_ && has_count && tracee.argument(2) > 1) {
        tracee.set_third_argument(tracee.argument(2) / 2);
        shortened_ = tracee.thread();
        struck_ = true;
        return false;
      }
    }
    const int error = injection_.kind == kFullDisk ? ENOSPC : EIO;
    tracee.refuse(error);
    observer_.refused(operation, error);
    struck_ = true;
    return true;
  }

  Observer& observer_;
  Injection injection_;
  Laggards laggards_;
  pid_t leader_ = 0;
  bool struck_ = false;
  pid_t shortened_ = 0;
  pid_t holder_ = 0;
  std::deque<pid_t> waiting_;
  std::map<pid_t, Pending> pending_;
  std::set<pid_t> alive_;
};

[[noreturn]] void become(Words command, int gate, const Filter& filter, Observer& observer) {
  char traced = 0;
  if (read(gate, &traced, 1) == 1) {
    if (const int error = filter.load(); error != 0) observer.unseen(not_permitted("seccomp", error));
    // LeakSanitizer traces its own process, and aborts if it cannot.
    const char* options = std::getenv("LSAN_OPTIONS");
    setenv("LSAN_OPTIONS", fmt::format("{}:detect_leaks=0", options != nullptr ? options : "").c_str(), 1);
  } else {
    unsetenv("CKPTCHECK_RECORDER");
  }
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  execvp(arguments[0], arguments.data());
  std::perror(arguments[0]);
  _exit(127);
}

void admit(int /*signal*/, siginfo_t* sender, void* /*context*/) {
  const int before = errno;
  ptrace(PTRACE_SEIZE, sender->si_pid, nullptr, kOptions);
  errno = before;
}

}  // namespace

int record(const Orders& orders) {
  Observer observer(orders);
  const Filter filter;
  const fs::path filter_file = orders.recording / "filter";
  filter.save(filter_file);
  setenv("CKPTCHECK_RECORDER", fmt::format("{}:{}", getpid(), filter_file.string()).c_str(), 1);

  std::array<int, 2> gate{};
  const pid_t child = pipe2(gate.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) fail_system_call(orders.command.front(), "cannot start it");
  if (child == 0) {
    close(gate[1]);
    become(orders.command, gate[0], filter, observer);
  }
  struct sigaction action{};
  action.sa_sigaction = admit;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGRTMIN, &action, nullptr);
  // The harness stops and ends the trainer's group, and the recording must go on until it has.
  for (const int signal : {SIGINT, SIGHUP, SIGTSTP}) std::signal(signal, SIG_IGN);
  setpgid(0, getpgid(getppid()));
  if (ptrace(PTRACE_SEIZE, child, nullptr, kOptions) != 0) {
    observer.unseen(not_permitted("ptrace", errno));
  } else if (write(gate[1], "", 1) != 1) {
    fail_system_call(orders.command.front(), "cannot start it");
  }
  close(gate[1]);
  return Tracer(observer, orders.injection).run(child);
}

}  // namespace ckptcheck::crash
