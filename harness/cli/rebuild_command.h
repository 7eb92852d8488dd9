#pragma once

#include <string>

namespace ckptcheck {

struct RebuildArguments {
  std::string recording, state, folder;
  bool json = false;
};

// `ckptcheck rebuild`. Returns the exit code, or throws before anything has been printed.
int rebuild_command(const RebuildArguments& arguments);

}  // namespace ckptcheck
