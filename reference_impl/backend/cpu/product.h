#pragma once

#include "reference_impl/backend/cpu/team.h"
#include "reference_impl/backend/ops.h"

namespace ckptcheck::reference::cpu {

// Sets OpenBLAS up, for the whole process. No other thread may be running.
void prepare_products();

// Cuts the result into tiles by its shape alone, and has OpenBLAS compute each on one thread.
void multiply(const Gemm& op, Team& team);

}  // namespace ckptcheck::reference::cpu
