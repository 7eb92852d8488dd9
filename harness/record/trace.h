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

// Null if it was not observed.
const Value* value_in(const State& state, Component component, std::string_view key);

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
  std::map<std::string, Words> drew;  // the RNGs that moved, by where: "step", "loader" or "between"
  bool window_was_open = false;       // gradients were pending before the run's first backward pass

  bool draws(std::string_view generator, std::string_view where = "") const;
};

// State that was seen between two updates, such as at a save.
struct Look {
  std::size_t updates;  // that came before it
  State state;
};

// The forward passes without gradients between two updates.
struct Evaluation {
  std::map<std::string, std::int64_t> passes;  // by the lines of the user's code that led to them
  Words drew;                                  // the RNGs that moved
};

// The probe sees a script from outside, so it cannot know what of all that it sees is training state.
struct Probe {
  std::string framework;
  Value versions;
  std::optional<std::string> blind;  // why it stopped observing
};

struct Answer {
  Value value;
  std::optional<std::string> error;
};

// What one rank of a run observed: docs/formats.md.
struct Trace {
  std::string backend;
  std::int64_t rank = 0;
  std::optional<std::int64_t> ranks;
  std::optional<Probe> probe;  // empty if the trainer wrote this itself
  std::optional<LoadReport> load;
  Words warm_up_sites;  // the lines that made updates which were undone before `start`
  std::optional<Moment> start;
  std::vector<Step> steps;
  std::vector<Look> looks;
  std::map<std::size_t, Evaluation> evaluations;  // by the updates that came before them
  std::optional<Moment> end;
  std::map<std::string, Answer> answers;

  // Such a trace shows only the variables that the probe has seen training replace.
  bool is_of_jax() const { return probe && probe->framework == "jax"; }
};

// A run that failed may have died in the middle of a line; `may_be_cut_short` drops such a line.
Trace read_trace(const fs::path& path, bool may_be_cut_short = false);

// Steps are keyed by counting them from `first_step`, whatever the trainer calls them.
Tree tree_of(const Trace& trace, std::int64_t first_step);

// A number, or one of the texts "nan", "inf" and "-inf".
double read_loss(const Node& node);

}  // namespace ckptcheck
