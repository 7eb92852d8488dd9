#include "harness/launch/processor.h"

#include <fstream>

namespace ckptcheck {

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name") || line.starts_with("CPU part"))
      return line.substr(std::min(line.size(), line.find(':') + 2));
  }
  return "";
}

void choose_other_kernels(Environment& environment) {
  environment["ATEN_CPU_CAPABILITY"] = "default";
#ifdef __x86_64__
  environment["MKL_ENABLE_INSTRUCTIONS"] = "SSE4_2";
  environment["ONEDNN_MAX_CPU_ISA"] = "SSE41";
  environment["OPENBLAS_CORETYPE"] = "Nehalem";
#endif
}

}  // namespace ckptcheck
