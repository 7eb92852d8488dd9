#pragma once

#include <sys/types.h>

#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/formats/file.h"

namespace ckptcheck {

class SlurmJobs;

// The processes of one command: its subreaper's descendants, and those that a server has started for it,
// which are known by a mark in their environment.
struct ProcessTree {
  static constexpr const char* kMarkVariable = "CKPTCHECK_RUN";

  ProcessTree();

  std::vector<pid_t> members() const;
  std::vector<fs::path> files_being_written() const;
  // All at once, so that no worker goes on while its launcher dies.
  void kill_members() const;
  // Returns when they are gone.
  void kill_marked() const;

  pid_t subreaper = 0;
  pid_t leader = 0;
  std::string mark;
  timespec began{};
  SlurmJobs* slurm = nullptr;  // if the command is seen to use Slurm
};

struct Kinship {
  pid_t parent = 0;
  bool is_zombie = false;
  bool is_srun = false;
};

// These two allocate nothing, so a fork of a program with threads can call them.
std::optional<Kinship> kinship_of(pid_t process);
// Visits the names that are numbers, as processes and descriptors are in /proc. `listing` is the open folder.
void for_each_number_in(const char* folder, const std::function<void(int number, int listing)>& visit);

}  // namespace ckptcheck
