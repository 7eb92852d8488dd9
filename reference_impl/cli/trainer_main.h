#pragma once

#include <functional>
#include <memory>

#include "reference_impl/backend/backend.h"

namespace ckptcheck::reference {

// The whole program, for any backend. Returns the exit code of docs/reference-trainer.md.
int trainer_main(int argc, char** argv, const std::function<std::unique_ptr<Backend>()>& make_backend);

}  // namespace ckptcheck::reference
