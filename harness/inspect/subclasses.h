#pragma once

#include "harness/tree/tree.h"

namespace ckptcheck {

// A tensor subclass, which `inspect` shows as one tensor.
struct Subclass {
  std::string type;  // "module.Class"
  bool is_decoded = true;
  Tree attributes;  // under their whole keys
};

// Takes the attributes out of the tree, and leaves a tensor with the type and the shape of each subclass.
std::map<std::string, Subclass> fold_subclasses(Tree& tree);

}  // namespace ckptcheck
