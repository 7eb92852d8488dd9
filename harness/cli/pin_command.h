#pragma once

#include "harness/cli/discovery.h"

namespace ckptcheck {

struct PinArguments {
  std::string folder;
  std::optional<std::string> trainer;
  DiscoveryArguments discovery;
  bool json = false;
};

// `ckptcheck pin`. Returns the exit code, or throws before anything has been printed.
int pin_command(const PinArguments& arguments);

}  // namespace ckptcheck
