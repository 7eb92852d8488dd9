#pragma once

#include <map>
#include <variant>

#include "harness/formats/checkpoint.h"
#include "harness/formats/pickle/object.h"

namespace ckptcheck::pickle {

// What an object holds, under a name. With the empty name, a part stands for the object itself.
struct Part {
  std::string name;
  std::variant<const Object*, Leaf> content;
  const Object* key = nullptr;  // the dict's key that the name stands for
};
using Parts = std::vector<Part>;

// Knows a library's objects: gives the parts of one, or nothing if it is not among them.
using Rebuilder = std::function<std::optional<Parts>(const Object&)>;

// The pickle's leaves, keyed as docs/formats.md says, and their Python types. NumPy's objects are known,
// and whatever `library` knows.
Checkpoint checkpoint_of(const Pickle& pickle, const Rebuilder& library = {});

}  // namespace ckptcheck::pickle
