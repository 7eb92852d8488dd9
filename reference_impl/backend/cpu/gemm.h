#pragma once

#include "reference_impl/backend/cpu/thread_pool.h"
#include "reference_impl/backend/ops.h"

namespace ckptcheck::reference::cpu {

// Sets OpenBLAS up, for the whole process. No other thread may be running.
void prepare_gemm();

// Cuts the result into tiles by its shape alone, and has OpenBLAS compute each on one thread.
void gemm(const Gemm& op, ThreadPool& pool);

}  // namespace ckptcheck::reference::cpu
