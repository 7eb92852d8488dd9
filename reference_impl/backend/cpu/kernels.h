#pragma once

#include "reference_impl/backend/ops.h"

namespace ckptcheck::reference::cpu {

// OpenBLAS splits a product by the number of threads, which would make the bits depend on the machine's
// cores.
void use_one_thread();

void execute(const Op& op);

}  // namespace ckptcheck::reference::cpu
