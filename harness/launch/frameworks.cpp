#include "harness/launch/frameworks.h"

#include <algorithm>
#include <filesystem>

namespace ckptcheck {

bool uses_launcher(const Words& command) {
  const Words launchers{
      "torchrun", "torch.distributed.run", "torch.distributed.launch", "deepspeed", "mpirun", "mpiexec",
      "srun"};
  return std::any_of(command.begin(), command.end(), [&](const std::string& word) {
    return contains(launchers, std::filesystem::path(word).filename().string());
  });
}

}  // namespace ckptcheck
