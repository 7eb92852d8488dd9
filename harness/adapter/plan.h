#pragma once

#include "harness/adapter/merge.h"
#include "harness/adapter/model.h"

namespace ckptcheck::peft {

// What one tensor of the merged model has to be.
struct Expectation {
  std::string key;  // as the merged model spells it, if it has it
  Merge merge;
  std::optional<Tensor> actual;    // empty if the merged model lacks it
  bool is_saved = false;           // the merge starts from a tensor of the adapter
  std::optional<Tensor> in_base;   // what that tensor replaces
  std::optional<Merge> if_untied;  // is right too: a tied head was given its own weights before the merge
  std::string tie_note;            // applies if `merge` is what the tensor fits

  bool is_adapted() const { return !merge.updates.empty(); }
  bool is_untouched() const { return !is_adapted() && !is_saved; }
};

struct Plan {
  std::vector<Expectation> tensors;
  Tree extra;                                    // in the merged model alone
  std::map<std::string, std::string> unfitting;  // keys whose LoRA tensors have other shapes, and how
  Words notes;
};

// Matches the keys of the three, as loading the base and then the adapter would. Reads no tensor but tied
// ones. Throws an Error if the adapter has a tensor for which the base has no place.
Plan plan_merge(const Model& base, const Model& merged, const Adapter& adapter);

}  // namespace ckptcheck::peft
