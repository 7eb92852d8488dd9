#pragma once

#include "harness/tree/text.h"

// The commented trainer file that `ckptcheck init` writes.
namespace ckptcheck {

Words framework_names();

// From a script's source.
std::string guess_framework(std::string_view source);

struct TrainerTemplate {
  std::string text;
  Words missing_flags;  // that the commands pass, although the source does not seem to have them
};

TrainerTemplate trainer_template(const std::string& framework, const std::string& script,
                                 std::string_view source);

}  // namespace ckptcheck
