#pragma once

#include "harness/run/run_result.h"

// Which keys of a checkpoint describe a run, and hold none of its state: docs/verdicts.md.
namespace ckptcheck {

struct SavedBy {
  // In the keys, the run's output folder becomes "{out}".
  SavedBy(const RunResult& saver, const Tree& checkpoint);

  const RunResult& run;
  Tree tree;
};

// Paths, the arguments that ask for a resume, and readings of a clock. These need no second control.
bool describes_the_run(const std::string& key, const SavedBy& resumed, const SavedBy& control);

// Judges a key that differs between two controls. A tensor, or a number that is no time, speed or identifier,
// is training state.
bool may_vary(const std::string& key, const Tree& control);

bool is_random_state(const std::string& key, const Tree& tree);

// Whether the key holds a text with the path of the run's output folder.
bool mentions_its_folder(const std::string& key, const SavedBy& saved);

}  // namespace ckptcheck
