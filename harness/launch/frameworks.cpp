#include "harness/launch/frameworks.h"

#include <algorithm>
#include <filesystem>

#include "harness/launch/shell_scripts.h"
#include "harness/launch/slurm_command.h"
#include "harness/launch/trainer_file.h"

namespace ckptcheck {

bool uses_launcher(const Words& command) {
  const Words launchers{"torchrun",
                        "torch.distributed.run",
                        "torch.distributed.launch",
                        "deepspeed",
                        "mpirun",
                        "mpiexec",
                        "srun",
                        "sbatch"};
  return std::any_of(command.begin(), command.end(), [&](const std::string& word) {
    return contains(launchers, std::filesystem::path(word).filename().string());
  });
}

bool has_a_launcher(const TrainerFile& trainer) {
  return uses_launcher(trainer.train) ||
         std::ranges::any_of(shell_lines_in(trainer.train, trainer.folder()), uses_launcher);
}

bool uses_slurm(const TrainerFile& trainer) {
  return slurm_use_of(trainer.train, trainer.folder()) || slurm_use_of(trainer.resume, trainer.folder());
}

}  // namespace ckptcheck
