#pragma once

#include "harness/record/record.h"

namespace ckptcheck {

// A variable that changes in training, and that the pinned code's resume did not leave at its fresh value.
struct RestoredVariable {
  std::string path;
  std::string value, fresh;  // after the first update, as `Value::show` gives them
  std::string key;           // under which the checkpoint holds that value, if it evidently does
};

// What further runs of the pinned code showed about it. The old code is gone by the time of an upgrade, so
// these stand in for the judge's controls.
struct Baseline {
  std::set<std::string> state_files;  // beside the checkpoint, by their paths in the output folder
  std::set<std::string> unstable;     // labels of the trace and keys of files that two resumes disagree on
  // How far other rounding moved each loss and each saved value, as an L2 distance.
  std::map<std::int64_t, double> loss_noise;
  std::map<std::string, double> noise;
  std::vector<RestoredVariable> variables;
  std::set<Component> inexact;  // what that resume itself lost
  std::string precision;        // the coarsest type of its arithmetic, if the probe saw it
  std::string processor;
};

struct PinnedRuns {
  const Record* whole = nullptr;
  const Record* continued = nullptr;
  const Record* repeat = nullptr;   // of `continued`, from the pin's files and with a clock that runs fast
  const Record* rounded = nullptr;  // the same with the true clock, but with other rounding
  const Record* saver = nullptr;
};

// Adds all but `state_files`, which it reads, `inexact` and `processor`.
void measure_baseline(const PinnedRuns& runs, Baseline& baseline);

// Whether two resumes make the same steps with the same losses, and save the same floats.
bool train_alike(const Record& a, const Record& b, const Baseline& baseline);

}  // namespace ckptcheck
