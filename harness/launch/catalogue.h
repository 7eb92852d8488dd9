#pragma once

#include <optional>

#include "harness/formats/file.h"
#include "harness/tree/finding.h"
#include "harness/tree/node.h"

namespace ckptcheck {

// A deliberate defect, as a trainer file lists it. No case sees this: it only scores their findings.
struct ListedFault {
  // A defect in a conversion is one rules file in the place of another, and the trainer is not told of it.
  struct Rules {
    fs::path correct, faulty;
  };

  std::string name;
  Component component;  // that the first finding should name
  std::optional<Rules> rules;
  std::optional<std::string> fate;  // of the lost value, which its remedy should fit
};

// Reads a trainer file's `faults`: a table, or the path of a file that holds one.
std::vector<ListedFault> read_catalogue(const Node& faults);

}  // namespace ckptcheck
