#pragma once

#include <optional>
#include <string>

#include "harness/tree/node.h"

namespace ckptcheck {

// One thing that a transform does to tensors.
struct Operation {
  std::string name;
  std::optional<std::string> why_irreversible;
};

// A name, or a table with `op` and that operation's arguments.
Operation read_operation(const Node& node);

}  // namespace ckptcheck
