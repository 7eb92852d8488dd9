#pragma once

#include "harness/cli/discovery.h"

namespace ckptcheck {

struct InitArguments {
  std::string script = "train.py";  // or a framework's name
  DiscoveryArguments discovery;
  std::optional<std::string> framework;
  std::string output = "trainer.toml";
  bool json = false;
};

// `ckptcheck init`. Returns the exit code, or throws before anything has been written.
int init_command(const InitArguments& arguments);

}  // namespace ckptcheck
