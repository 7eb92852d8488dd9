#pragma once

#include <memory>

#include "reference_impl/backend/backend.h"

namespace ckptcheck::reference {

// The whole program, for any backend. Returns the exit code of docs/reference-trainer.md.
int trainer_main(int argc, char** argv, std::unique_ptr<Backend> (*make_backend)(const BackendOptions&));

}  // namespace ckptcheck::reference
