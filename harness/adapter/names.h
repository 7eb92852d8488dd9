#pragma once

#include "harness/adapter/adapter.h"

// The keys of a file, under the names that they have once transformers has loaded it.
namespace ckptcheck::peft {

// A base that was saved with or without a head has its trunk under a prefix, such as "transformer.", or not.
struct TrunkPrefix {
  std::string removed, added;

  bool is_empty() const { return removed.empty() && added.empty(); }
};

// The change under which the weights have the most of the adapter's layers.
TrunkPrefix find_trunk_prefix(const Tree& weights, const std::vector<Layer>& layers);

std::string loaded_name(std::string key, const TrunkPrefix& prefix);

}  // namespace ckptcheck::peft
