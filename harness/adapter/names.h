#pragma once

#include "harness/adapter/adapter.h"

// The keys of a file, under the names that they have once transformers has loaded it.
namespace ckptcheck::peft {

struct PrefixChange {
  std::string removed, added;
};

struct Renaming {
  // A base that was saved with or without a head has its trunk under a prefix, such as "transformer.", or
  // not.
  PrefixChange trunk;
  // The parts of a multimodal model are nested in another way than in its files. These come before `trunk`.
  std::vector<PrefixChange> parts;
};

// The changes under which the weights have the most of the adapter's layers.
Renaming find_renaming(const Tree& weights, const std::vector<Layer>& layers);

std::string loaded_name(std::string key, const Renaming& renaming);

}  // namespace ckptcheck::peft
