#include "reference_impl/backend/cuda/cuda_backend.h"

namespace ckptcheck::reference {

// What a build without the toolkit links, so that --device cuda is a skip with a reason.
std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& /*options*/) {
  throw NoDevice("no CUDA device: this program was built without the CUDA Toolkit");
}

}  // namespace ckptcheck::reference
