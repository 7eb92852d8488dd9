#pragma once

#include <fmt/core.h>

#include <cstdio>

#include "harness/tree/text.h"

namespace ckptcheck::reference {

// One line of the log, flushed so that it survives a kill.
inline void log_line(const std::string& line) {
  fmt::print("{}\n", printable(line));
  std::fflush(stdout);
}

}  // namespace ckptcheck::reference
