#pragma once

#include "harness/formats/file.h"
#include "harness/tree/text.h"

namespace ckptcheck {

// How a command uses Slurm, as far as its own words and the shell scripts that they name show that.
struct SlurmUse {
  bool starts_steps = false;  // with srun
  bool submits = false;       // with sbatch
  bool is_sbatch = false;     // and the command does nothing else
  Words sbatch_flags;

  explicit operator bool() const { return starts_steps || submits; }
};

// A program that is not installed is not used. `folder` is where the command runs.
SlurmUse slurm_use_of(const Words& command, const fs::path& folder);

// The value of the last --signal among sbatch's flags, or else among a batch script's directives.
std::optional<std::string> signal_flag_in(const Words& flags);
std::optional<std::string> signal_directive_in(std::string_view script);

}  // namespace ckptcheck
