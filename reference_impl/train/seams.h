#pragma once

#include <functional>
#include <memory>

#include "reference_impl/model/compiled.h"
#include "reference_impl/train/checkpoint.h"

namespace ckptcheck::reference {

// A checkpoint on its way into a run.
struct Incoming {
  Checkpoint checkpoint;
  bool strict = true;  // whether missing and unexpected keys are refused
};

// The places where a fault can wrap the correct parts. As constructed, they change nothing.
struct Seams {
  std::function<std::shared_ptr<Module>(Backend&, std::shared_ptr<Module>)> compile =
      [](Backend& backend, std::shared_ptr<Module> model) {
        return std::make_shared<Compiled>(backend, std::move(model));
      };

  std::function<void(Checkpoint&)> outgoing = [](Checkpoint& /*checkpoint*/) {};

  // `fresh` is what the run would save if it loaded nothing.
  std::function<void(Incoming&, const Checkpoint&)> incoming = [](Incoming& /*incoming*/,
                                                                  const Checkpoint& /*fresh*/) {};
};

}  // namespace ckptcheck::reference
