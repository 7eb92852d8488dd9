#pragma once

#include "harness/judge/trial.h"

// Comparing the census of a resumed run with the control's: docs/verdicts.md.
namespace ckptcheck {

// State that experiments restore as a whole has the path "<unit>/COMPONENT".
inline constexpr std::string_view kUnitScope = "<unit>/";
inline constexpr std::string_view kGeneratorScope = "<rng>/";
inline constexpr std::string_view kBatchesPath = "<unit>/batches";

// A live value that differs.
struct Suspect {
  std::string path;
  Value actual, expected;  // as the census shows them, or "absent"
  Component component = Component::kOther;
  std::string whole;  // the path of the library's scheduler or scaler that it is part of, if any
  Words labels;       // its path from each object of a library around it: "transformers.Trainer.state.epoch"
  bool moves = true;  // it changed during training, or may have
  std::size_t rank = 0;

  bool is_unit() const { return path.starts_with(kUnitScope); }
  bool is_a(std::string_view kind) const;  // in either run: "rng", "tensor", "string" and so on
  std::string variable() const;            // "stopper.bad_epochs"
  // The list or the table of tensors that it is in, or its place in each item of a list: "/envs/*/time".
  std::string collection() const;
  // At the cut: the path that leads to the same object in the control, but not in the resumed run.
  std::string same_as() const;
};
using Suspects = std::vector<Suspect>;

// Whether the two runs have a census of the same moment.
bool can_compare_live_state(const Record& run, const Record& control);

// What differs at the latest such moment, on any rank.
Suspects live_differences(const Record& run, const Record& control);

// What differs where an experiment can restore it. `moving` is a whole run of the control. The donor's
// `look` at its last cut is "cut", and those before it are "cut 1" and so on.
Suspects differences_at_cut(const Record& resumed, const Record& donor, const Record& moving,
                            const std::string& look = "cut");

// Those of the values that hold no lost state, however noisy the trainer is: at the head of its loop the
// resumed run has the bits that its parent saved, or has yet to make a variable that the control makes anew
// too. `resumed` and `donor` are the experiments that list the state at the cut, and `control` knows each
// value's other names.
Words carried_over(const Suspects& values, const Record& resumed, const Record& parent, const Record& control,
                   const Record& donor = {});

// Whether the trainer file or a preset excuses it, or it follows from the command line.
struct Excuse {
  bool is_declared = false;
  std::string evidence;
};
std::optional<Excuse> excuse_for(const Suspect& suspect, const Policy& policy, const Value& versions);

Words paths_of(const Suspects& suspects);

}  // namespace ckptcheck
