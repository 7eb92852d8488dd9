#pragma once

#include <memory>

#include "reference_impl/backend/backend.h"

namespace ckptcheck::reference {

std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options = {});

}  // namespace ckptcheck::reference
