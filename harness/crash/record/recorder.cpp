#include "harness/crash/record/recorder.h"

#include <fmt/core.h>
#include <sys/ptrace.h>

#include <cerrno>
#include <csignal>

namespace ckptcheck::crash {

void Recorder::serve_waiting() {
  laggards_.release_due(waiting_);
  while (holder_ == 0 && !waiting_.empty()) {
    const pid_t next = waiting_.front();
    waiting_.pop_front();
    entered(next);
  }
}

void Recorder::drop(pid_t thread) {
  pending_.erase(thread);
  std::erase(waiting_, thread);
  if (holder_ == thread) holder_ = 0;
}

// A call that cannot be followed is about to fail, or its thread is dead. If not, the replay will differ.
void Recorder::entered(pid_t thread) {
  if (holder_ != 0) return waiting_.push_back(thread);
  try {
    const std::optional<Pending> pending = observer_.foresee(Tracee(thread));
    if (!pending) return threads_.resume(thread, false);
    if (injection_.kind == Injection::Kind::kLateRanks && pending->operation.number > 0 &&
        pending->operation.action == Action::kWrite &&
        laggards_.holds(thread, threads_.leader, threads_.alive))
      return;
    if (pending->operation.number > 0 && interferes(*pending)) return threads_.resume(thread, false);
    // A splice may wait for another process to fill its pipe.
    if (pending->tracee.call()->name != "splice") holder_ = thread;
    pending_.insert_or_assign(thread, *pending);
    threads_.resume(thread, true);
  } catch (const std::runtime_error&) {
    threads_.resume(thread, false);
  }
}

void Recorder::left(pid_t thread) {
  if (const auto found = pending_.find(thread); found != pending_.end()) {
    const Pending& pending = found->second;
    try {
      const std::int64_t result = pending.tracee.result();
      observer_.confirm(pending, result);
      if (shortened_ == thread) {
        shortened_ = 0;
        pending.tracee.restore(result);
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
}

// True if the call is not to be made.
bool Recorder::interferes(const Pending& pending) {
  using enum Injection::Kind;
  const Operation& operation = pending.operation;
  const Tracee& tracee = pending.tracee;
  if (injection_.kind <= kLateRanks || operation.number < injection_.number) return false;
  if (injection_.kind == kKill) {
    for (const pid_t each : threads_.alive) kill(each, SIGKILL);
    return true;
  }
  if (injection_.kind == kOneError && struck_) return false;
  if (injection_.kind == kFullDisk) {
    const bool grows = operation.action == Action::kWrite || operation.action == Action::kMakeFolder;
    if (struck_ ? !grows : !operation.can_run_out_of_space()) return false;
    const bool has_count = tracee.call()->name == "write" || tracee.call()->name == "pwrite64";
    if (!struck_ && has_count && tracee.argument(2) > 1) {
      syscalls::Request half = tracee.request();
      half.arguments[2] /= 2;
      tracee.replace(half);
      shortened_ = tracee.thread();
      struck_ = true;
      return false;
    }
  }
  const int error = injection_.kind == kFullDisk ? ENOSPC : EIO;
  tracee.answer(-error);
  observer_.refused(operation, error);
  struck_ = true;
  return true;
}

}  // namespace ckptcheck::crash
