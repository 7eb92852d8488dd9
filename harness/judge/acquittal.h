#pragma once

#include "harness/judge/late_effects.h"

// The dispositions of suspects that no experiment showed to be lost.
namespace ckptcheck {

struct Acquittals {
  std::map<std::string, Ruling> rulings;  // by path: `inert`, `equivalent` or `unproven`
  std::set<std::string> lasting;          // the paths that are inert whatever the cut
  std::set<std::string> copies;           // the families of the files' keys that merely follow inert values
};

// `needs_copies` asks for those keys, which may take more experiments.
Acquittals acquit(const Suspects& suspects, const ExperimentResult& survey, const LateEffects& late,
                  const Laboratory& laboratory, bool needs_copies);

}  // namespace ckptcheck
