#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "harness/formats/file.h"

namespace ckptcheck {

// The processes of one command. A launcher puts its workers in groups of their own, and a daemon leaves its
// parent, so they are also known by a mark in their environment.
struct ProcessTree {
  static constexpr const char* kMarkVariable = "CKPTCHECK_RUN";

  ProcessTree();

  std::vector<pid_t> members() const;
  std::vector<fs::path> files_being_written() const;
  // `known` are members that were seen while their parents lived.
  void kill_all(const std::vector<pid_t>& known) const;

  pid_t leader = 0;
  std::string mark;
};

}  // namespace ckptcheck
