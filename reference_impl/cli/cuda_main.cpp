#include "reference_impl/backend/cuda/cuda_backend.h"
#include "reference_impl/cli/trainer_main.h"

int main(int argc, char** argv) {
  return ckptcheck::reference::trainer_main(argc, argv, ckptcheck::reference::make_cuda_backend);
}
