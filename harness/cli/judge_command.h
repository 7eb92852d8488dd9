#pragma once

#include <string>

namespace ckptcheck {

struct JudgeArguments {
  std::string folder;
  bool json = false;
};

// `ckptcheck judge`. Returns the exit code, or throws before anything has been printed.
int judge_command(const JudgeArguments& arguments);

}  // namespace ckptcheck
