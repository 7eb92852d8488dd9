#include "harness/launch/frameworks.h"

#include <algorithm>
#include <filesystem>

#include "harness/tree/glob.h"

namespace ckptcheck {

const std::vector<Preset>& presets() {
  static const std::vector<Preset> kPresets{
      {"trainer",
       "trainer_state.json/global_step",
       // A logged loss is a mean since the last log or the resume, and evaluations log their speed.
       {"trainer_state.json/log_history/*", "trainer_state.json/total_flos", "training_args.bin/*_dir",
        "training_args.bin/run_name", "adapter_config.json/target_modules/*"}},
      {"lightning",
       "pytorch-lightning_version",
       // A stop inside an epoch validates and counts that epoch as done, and a resume begins another. The
       // totals of batches and updates must still agree.
       {"epoch", "loops/*epoch_progress/*", "loops/*_progress*/current/*", "loops/*/is_last_batch",
        "loops/*val_loop*", "callbacks/ModelCheckpoint*path", "callbacks/Timer/*"}},
  };
  return kPresets;
}

Words harmless_keys(const Tree& checkpoint) {
  Words globs;
  for (const auto& [key, leaf] : checkpoint) {
    for (const Preset& preset : presets()) {
      if (key != preset.marker && !key.ends_with("/" + preset.marker)) continue;
      const std::string prefix = glob_for(key.substr(0, key.size() - preset.marker.size()));
      for (const std::string& glob : preset.harmless) globs.push_back(prefix + glob);
    }
  }
  return globs;
}

bool uses_launcher(const Words& command) {
  const Words launchers{
      "torchrun", "torch.distributed.run", "torch.distributed.launch", "deepspeed", "mpirun", "mpiexec",
      "srun"};
  return std::any_of(command.begin(), command.end(), [&](const std::string& word) {
    return contains(launchers, std::filesystem::path(word).filename().string());
  });
}

}  // namespace ckptcheck
