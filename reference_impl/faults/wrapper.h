#pragma once

#include "reference_impl/train/seams.h"

namespace ckptcheck::reference::faults {

// Makes --compile use a subclass of Compiled.
template <typename Wrapper>
void compile_with(Seams& seams) {
  seams.compile = [](Backend& backend, std::shared_ptr<Module> model) {
    return std::make_shared<Wrapper>(backend, std::move(model));
  };
}

}  // namespace ckptcheck::reference::faults
