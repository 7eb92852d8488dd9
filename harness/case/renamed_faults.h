#pragma once

#include <string>

namespace ckptcheck {

// The name today of a fault that a case file of version 1 lists under `catches`.
inline std::string current_fault_name(const std::string& listed) {
  if (listed == "moments-dropped") return "optimizer-state-dropped";
  if (listed == "lenient-load-drops-keys") return "nonstrict-load-drops-keys";
  if (listed == "write-not-forwarded") return "wrapper-attr-not-delegated";
  return listed;
}

}  // namespace ckptcheck
