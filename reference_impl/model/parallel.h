#pragma once

#include "reference_impl/model/wrapper.h"

namespace ckptcheck::reference {

// A data-parallel wrapper with one replica, which therefore computes nothing of its own. It holds the model
// as `module`, as PyTorch's does, and gives the compiled wrapper something to nest with.
class Parallel final : public Wrapper {
 public:
  explicit Parallel(std::shared_ptr<Module> model) : Wrapper("Parallel", "module", std::move(model)) {}
};

}  // namespace ckptcheck::reference
