#pragma once

#include <optional>
#include <string>

#include "harness/tree/text.h"

namespace ckptcheck {

struct RunArguments {
  std::string program;
  Words targets;
  Words only;
  std::optional<std::string> trainer, report, work, fault, device, cuts, shard, seeds, crash_budget, test;
  std::optional<std::string> pinned, rules;
  Words command;  // of the trainer, for an upgrade
  std::optional<std::uint32_t> crash_seed;
  std::optional<unsigned> jobs;
  std::optional<double> timeout;
  bool json = false;
  bool list = false;
  bool keep = false;
  bool no_skip = false;
  bool catches = false;
  bool faults = false;
  bool fast = false;
  bool annotate = false;
};

// `ckptcheck run`. Returns the exit code, or throws before anything has been printed.
int run_command(const RunArguments& arguments);

}  // namespace ckptcheck
