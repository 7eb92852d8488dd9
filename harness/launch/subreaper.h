#pragma once

#include <chrono>
#include <optional>

#include "harness/launch/process.h"

namespace ckptcheck {

// A process between the harness and one command. It adopts whatever the command orphans, and kills all that
// it has adopted when it is dismissed or when the harness dies, even by SIGKILL.
class Subreaper {
 public:
  // The command's process is made, in a group of its own, and held until `start`.
  explicit Subreaper(const Launch& launch);
  Subreaper(const Subreaper&) = delete;
  Subreaper& operator=(const Subreaper&) = delete;
  ~Subreaper();  // returns when the command and its descendants are gone

  // Both are 0 if no process could be made, and stay reserved while this object lives.
  pid_t process() const { return process_; }
  pid_t leader() const { return leader_; }

  void start() const;

  // How the command ended, as soon as it has, or nothing after `patience`.
  std::optional<Exit> wait(std::chrono::duration<double> patience);

 private:
  void receive();

  int line_ = -1;
  pid_t process_ = 0;
  pid_t leader_ = 0;
  std::optional<Exit> exit_;
};

}  // namespace ckptcheck
