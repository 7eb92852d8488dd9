#pragma once

#include <memory>

#include "reference_impl/backend/backend.h"

namespace ckptcheck::reference {

// Uses the first visible device. Throws NoDevice if there is none that can run the kernels.
std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& options = {});

}  // namespace ckptcheck::reference
