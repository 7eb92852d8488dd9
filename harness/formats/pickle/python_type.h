#pragma once

#include "harness/formats/pickle/object.h"

namespace ckptcheck::pickle {

// The type that Python would give an object, spelt alike for every protocol: "tuple", "numpy.float32",
// "collections.deque(maxlen=4)". It is "object" for a record, which names its class under `__class__`.
std::string python_type_of(const Object& object);

// The same with the types of all that it holds: "tuple[int, str]". It names only the first few hundred.
std::string deep_python_type_of(const Object& object);

}  // namespace ckptcheck::pickle
