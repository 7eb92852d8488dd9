#pragma once

#include <functional>

#include "harness/crash/record/laggards.h"
#include "harness/crash/record/observer.h"

namespace ckptcheck::crash {

// What the recorder needs of the tracer.
struct Threads {
  pid_t leader = 0;
  std::set<pid_t> alive;
  // Lets a thread make the call at which it is stopped.
  std::function<void(pid_t thread, bool stop_at_exit)> resume;
};

// Writes the journal of a traced process tree, and injects errors. Calls on followed files go one at a time,
// so that the journal has the order in which they took effect.
class Recorder {
 public:
  // Both must outlive this.
  Recorder(const RecorderOptions& options, const Threads& threads)
      : observer_(options), injection_(options.injection), threads_(threads) {}

  // The thread is at the stop of the recorder's filter. It is resumed now, or by `serve_waiting`.
  void entered(pid_t thread);
  // The thread is at the exit of some call, and stays there.
  void left(pid_t thread);
  // The thread is gone.
  void drop(pid_t thread);
  // To be called after every event, and when a signal interrupts the wait for one.
  void serve_waiting();

  // Notes why the recording is incomplete.
  void unseen(const std::string& why) { observer_.unseen(why); }

 private:
  bool interferes(const Pending& pending);

  Observer observer_;
  Injection injection_;
  const Threads& threads_;
  Laggards laggards_;
  bool struck_ = false;
  pid_t shortened_ = 0;
  pid_t holder_ = 0;
  std::deque<pid_t> waiting_;
  std::map<pid_t, Pending> pending_;
};

}  // namespace ckptcheck::crash
