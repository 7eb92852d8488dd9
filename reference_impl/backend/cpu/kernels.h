#pragma once

#include "harness/tree/vectors.h"
#include "reference_impl/backend/cpu/thread_pool.h"
#include "reference_impl/backend/ops.h"

namespace ckptcheck::reference::cpu {

// The result depends on neither the pool's size nor the vectors.
void execute(const Op& op, ThreadPool& pool, Vectors vectors = widest_vectors());

}  // namespace ckptcheck::reference::cpu
