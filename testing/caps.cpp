#include "testing/caps.h"

namespace ckptcheck {

std::string capped(const std::string& line) {
  return (CKPTCHECK_CAPS != 0 ? "(ulimit -v 1048576 -t 10 && " : "(") + line + ")";
}

}  // namespace ckptcheck
