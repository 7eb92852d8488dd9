#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/formats/file.h"
#include "harness/tree/node.h"

namespace ckptcheck {

struct LoggedLoss {
  std::int64_t step;
  double loss;
};

// Several columns are equally likely to be the step or the loss.
class AmbiguousColumns : public PlacedError {
  using PlacedError::PlacedError;
};

// What the trainer file says about its log. All of it is optional.
struct LogFormat {
  std::optional<std::string> step, loss, pattern;
};

// The log files in `out`, relative to it, oldest first. `place` is a path, a glob (`*` within one part of a
// path) or a folder, which stands for the TensorBoard event files at any depth under it.
std::vector<fs::path> find_logs(const fs::path& out, const std::string& place);

// The training losses of one file, in its order, from the rows that start at or after byte `from`. Earlier
// bytes still give the header and help to choose the columns. `may_be_cut_short` drops a torn last row.
std::vector<LoggedLoss> read_log(const fs::path& file, const LogFormat& format, std::uint64_t from = 0,
                                 bool may_be_cut_short = false);

// Throws a PlacedError at `node` unless its text is a usable pattern.
void check_log_pattern(const Node& node);

}  // namespace ckptcheck
