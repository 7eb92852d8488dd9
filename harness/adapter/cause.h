#pragma once

#include "harness/adapter/plan.h"

namespace ckptcheck::peft {

// Why one tensor is not what it should be, in the order in which causes are reported.
enum class Fault {
  kStillWrapped,
  kOnlyAdapter,
  kAdapterBeside,
  kUnfitting,
  kOtherBase,
  kSwapped,
  kNotMerged,
  kPartlyMerged,
  kMergedTwice,
  kOtherScale,
  kTransposed,
  kNoMagnitude,
  kOtherAdapter,
  kSavedModuleLost,
  kBiasNotSaved,
  kRounded,
  kNonFinite,
  kMissing,
  kExtra,
  kShape,
  kAdaptedDiffers,
  kSavedDiffers,
  kUntouchedDiffers,
};

struct Cause {
  Fault fault;
  std::string detail;           // ends the finding's sentence
  std::optional<double> ratio;  // of the scale that was merged to the config's
  bool has_full_rank = false;   // of the change in an untouched matrix, which no LoRA can then have made
};

// Tries each mistake on a tensor that does not fit, and names one only if all its elements then do. Otherwise
// the cause says no more than that the tensor differs.
Cause cause_of(const Expectation& expected, const Fit& fit, const LoraConfig& config);

}  // namespace ckptcheck::peft
