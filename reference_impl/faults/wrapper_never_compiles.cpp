#include "reference_impl/faults/faults.h"
#include "reference_impl/faults/wrapper.h"

namespace ckptcheck::reference::faults {
namespace {

// Falls back to the plain model without a word, so a test of the compiled path tests nothing.
struct FallsBack final : Compiled {
  using Compiled::Compiled;

  void train(const Pass& pass, const std::function<void()>& update) override { inner()->train(pass, update); }
};

}  // namespace

void wrapper_never_compiles(Seams& seams) { compile_with<FallsBack>(seams); }

}  // namespace ckptcheck::reference::faults
