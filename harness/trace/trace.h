#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/formats/file.h"
#include "harness/tree/finding.h"
#include "harness/tree/load_report.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// A component that is absent was not observed. One that is present and empty was seen to hold nothing.
using State = std::map<Component, Tree>;

struct Moment {
  std::optional<std::int64_t> step;  // as the trainer counts it
  State state;
};

// One update.
struct Step {
  State inputs;
  std::optional<double> loss;
  std::optional<Tree> gradients;
  Moment after;
};

struct Answer {
  Value value;
  std::optional<std::string> error;
};

// What one run observed about itself: docs/trace.md.
struct Trace {
  std::string backend;
  std::optional<LoadReport> load;
  std::optional<Moment> start;
  std::vector<Step> steps;
  std::optional<Moment> end;
  std::map<std::string, Answer> answers;
};

// A run that failed may have died in the middle of a line; `may_be_cut_short` drops such a line.
Trace read_trace(const fs::path& path, bool may_be_cut_short = false);

// Steps are keyed by counting them from `first_step`, whatever the trainer calls them.
Tree tree_of(const Trace& trace, std::int64_t first_step);

// A number, or one of the texts "nan", "inf" and "-inf".
double read_loss(const Node& node);

}  // namespace ckptcheck
