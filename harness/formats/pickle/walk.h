#pragma once

#include <map>
#include <variant>

#include "harness/formats/pickle/object.h"
#include "harness/tree/tree.h"

namespace ckptcheck::pickle {

// What an object holds, under a name. With the empty name, a part stands for the object itself.
struct Part {
  std::string name;
  std::variant<const Object*, Leaf> content;
};
using Parts = std::vector<Part>;

// Knows a library's objects: gives the parts of one, or nothing if it is not among them.
using Rebuilder = std::function<std::optional<Parts>(const Object&)>;

// The pickle's leaves, keyed as docs/formats.md says. NumPy's objects are known, and whatever `library`
// knows.
Tree tree_of(const Pickle& pickle, const Rebuilder& library = {});

}  // namespace ckptcheck::pickle
