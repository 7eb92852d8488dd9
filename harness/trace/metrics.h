#pragma once

#include <cstdint>
#include <vector>

#include "harness/formats/file.h"

namespace ckptcheck {

struct LoggedLoss {
  std::int64_t step;
  double loss;
};

// The lines of a metrics file that have both a `step` and a `loss`, in the file's order.
std::vector<LoggedLoss> read_metrics(const fs::path& path, bool may_be_cut_short = false);

}  // namespace ckptcheck
