#include "reference_impl/faults/faults.h"
#include "reference_impl/faults/wrapper.h"

namespace ckptcheck::reference::faults {
namespace {

// Does not say that it is a wrapper, so saves and loads use its keys instead of the model's.
struct NeverUnwrapped final : Compiled {
  using Compiled::Compiled;

  std::shared_ptr<Module> inner() const override { return nullptr; }
};

}  // namespace

void wrapper_prefix_leak(Seams& seams) { compile_with<NeverUnwrapped>(seams); }

}  // namespace ckptcheck::reference::faults
