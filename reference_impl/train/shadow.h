#pragma once

#include <vector>

#include "harness/tree/tree.h"
#include "reference_impl/model/parameter.h"

namespace ckptcheck::reference {

// Indices into the optimizer's slots, and so into every list of shadows.
using Selection = std::vector<std::size_t>;

// A float32 array that goes with a parameter: its master copy, its EMA, or its pending gradient.
struct Shadow {
  std::string name;
  Shape shape;
  Floats values;
};

using Shadows = std::vector<Shadow>;

// Zeros for each parameter that the optimizer has a slot for, or nothing unless they are `wanted`.
Shadows make_shadows(bool wanted, const Parameters& parameters);

// Its tensors read the live buffers.
Tree live_tree(const Shadows& shadows);

}  // namespace ckptcheck::reference
