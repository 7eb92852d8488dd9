#include "reference_impl/backend/cpu/cpu_backend.h"
#include "reference_impl/cli/trainer_main.h"

int main(int argc, char** argv) {
  using namespace ckptcheck::reference;
  return trainer_main(argc, argv, make_cpu_backend);
}
