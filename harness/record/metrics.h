#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "harness/formats/file.h"

namespace ckptcheck {

struct LoggedLoss {
  std::int64_t step;
  double loss;
};

// The lines of a metrics file that have both a `step` and a `loss`, in the file's order.
std::vector<LoggedLoss> read_metrics(const fs::path& path, bool may_be_cut_short = false);

std::set<std::int64_t> steps_of(const std::vector<LoggedLoss>& losses);

// "3 steps from 4 to 12".
std::string span_of(const std::set<std::int64_t>& steps);

// Whether every step from `first` to `last` is among them.
bool logs_all(const std::vector<LoggedLoss>& losses, std::int64_t first, std::int64_t last);

}  // namespace ckptcheck
