#pragma once

#include "harness/transform/transform.h"
#include "harness/tree/parallel.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// A tensor after the transforms, and where it came from.
struct Converted {
  std::string key;
  Tensor tensor;         // a view of the source
  Words sources;         // their keys
  Words transforms;      // the names of those that made it, in order
  bool changed = false;  // by an operation
};

struct Conversion {
  std::vector<Converted> tensors;     // several may have one key
  std::vector<Trouble> failed;        // its tensors did not fit, and are left as they were
  std::vector<Trouble> irreversible;  // the source's bits did not come back
  Words unused;                       // the transforms that matched no key
};

// Applies each transform, in order, to the keys that the earlier ones left; then executes it and its inverse.
// What `is_dropped` in the end need not fit or reverse. Every leaf must be a tensor; an opaque one is only
// renamed. Throws a PlacedError if a transform cannot be executed on any tensors.
Conversion convert(const Tree& source, const std::vector<Transform>& transforms,
                   const std::function<bool(const Converted&)>& is_dropped, const Meter& meter = {});

}  // namespace ckptcheck
