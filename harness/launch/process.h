#pragma once

#include <functional>
#include <map>
#include <string>

#include "harness/formats/file.h"
#include "harness/launch/process_tree.h"
#include "harness/launch/slurm_command.h"
#include "harness/tree/text.h"

namespace ckptcheck {

// Asked again and again while a command runs. If it says true, the command is killed at once.
using Watch = std::function<bool(const ProcessTree&)>;

struct Launch {
  Words command;
  fs::path folder;
  std::map<std::string, std::string> environment;  // on top of ours
  fs::path log;                                    // takes standard output and standard error
  double timeout = 0;                              // seconds
  Watch watch;
  std::function<void()> guard;  // called now and then; it ends the command by throwing
  // Runs once the command's processes are gone, even if the harness has been killed.
  Words epilogue;
  SlurmUse slurm;
};

struct Exit {
  enum class Kind { kExited, kSignalled, kTimedOut, kNotStarted, kInterrupted, kEnded };

  Kind kind = Kind::kExited;
  int code = 0;            // the exit code, the signal, or errno
  std::string last_words;  // the tail of its log when the time ran out, before a launcher reports its own end

  // Its watch ends a command that has done what it was to do.
  bool succeeded() const { return (kind == Kind::kExited && code == 0) || kind == Kind::kEnded; }
  std::string text() const;  // "exited with code 1"
};

// Runs a command in a process group of its own, and ends every process that it leaves. A log that grows huge
// loses its middle. Thread-safe.
Exit run_process(const Launch& launch);

// A TCP port that is free now, and that this process has not handed out before.
int free_port();

// From now on SIGINT, SIGTERM, SIGHUP and SIGPIPE end the running commands instead of the harness.
void catch_interrupts();
int interrupt_signal();  // 0 if there was none

}  // namespace ckptcheck
