#pragma once

#include "harness/formats/pickle/object.h"
#include "harness/tree/limits.h"

namespace ckptcheck::pickle {

inline constexpr std::size_t kDeepestNesting = 400;

// About the least that an object's tree comes to: only containers are followed. Each is looked into once, so
// the time does not grow with the references to it.
TreeSize least_size_of(const Object& root);

}  // namespace ckptcheck::pickle
