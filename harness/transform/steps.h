#pragma once

#include <type_traits>

#include "harness/transform/operation.h"

// The operations and their inverses, on real tensors.
namespace ckptcheck::steps {

using Step = std::remove_pointer_t<Operation::Step>;

Step transpose, split, concatenate, stack, unstack, interleave, deinterleave, rope_permute, rope_unpermute,
    copy, take_first, cast_forward, cast_back;

}  // namespace ckptcheck::steps
