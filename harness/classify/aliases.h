#pragma once

#include <set>

#include "harness/tree/finding.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// Which keys are one tensor, as the files show it or as the rules declare and the files confirm.
struct Aliases {
  std::map<std::string, std::string>
      filled;                   // a target that gets no value by name, and the one that does for it
  std::set<std::string> spare;  // source keys that only repeat a tensor which the target has once
  std::vector<std::pair<std::string, std::string>> overwritten;  // one tensor that gets two different values
  Words unused;       // declarations about keys that neither side has
  Findings findings;  // declarations that are false, or that the files cannot confirm
};

// `offered` is the source after its transforms.
Aliases find_aliases(const std::map<std::string, std::string>& declared, const Tree& target,
                     const Tree& offered);

}  // namespace ckptcheck
