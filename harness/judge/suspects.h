#pragma once

#include "harness/judge/trial.h"

// Naming and excusing the live values that differ after a resume: docs/verdicts.md.
namespace ckptcheck {

// State that experiments restore as a whole has the path "<unit>/COMPONENT".
inline constexpr std::string_view kUnitScope = "<unit>/";
inline constexpr std::string_view kGeneratorScope = "<rng>/";
inline constexpr std::string_view kBatchesPath = "<unit>/batches";
inline constexpr std::string_view kFrozenPath = "<unit>/requires_grad";
inline constexpr std::string_view kSharedGroupsPath = "<unit>/param_groups";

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
  // The other units are arrangements that no checkpoint holds.
  bool is_a_whole_component() const { return is_unit() && component != Component::kOther; }
  bool is_a(std::string_view kind) const;  // in either run: "rng", "tensor", "string" and so on
  std::string variable() const;            // "stopper.bad_epochs"
  // The list or the table of tensors that it is in, or its place in each item of a list: "/envs/*/time".
  std::string collection() const;
  // At the cut: the path that leads to the same object in the control, but not in the resumed run.
  std::string same_as() const;
};
using Suspects = std::vector<Suspect>;

// Gives it its component, its labels and its whole, from the objects that the control has around it.
void label(Suspect& suspect, const LiveValues& values);

// Whether the trainer file or a preset excuses it, or it follows from the command line.
struct Excuse {
  bool is_declared = false;
  std::string evidence;
};
std::optional<Excuse> excuse_for(const Suspect& suspect, const Policy& policy, const Value& versions);

Words paths_of(const Suspects& suspects);

}  // namespace ckptcheck
