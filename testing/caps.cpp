#include "testing/caps.h"

namespace ckptcheck {

bool is_capped() { return CKPTCHECK_CAPS != 0; }

std::string capped(const std::string& line) {
  return (is_capped() ? "(ulimit -v 1048576 -t 10 && " : "(") + line + ")";
}

}  // namespace ckptcheck
