#include "harness/launch/slurm_command.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "harness/launch/shell_scripts.h"

namespace ckptcheck {
namespace {

bool is_program(const fs::path& file) {
  std::error_code missing;
  return fs::is_regular_file(file, missing) && access(file.c_str(), X_OK) == 0;
}

bool is_installed(const std::string& program, const fs::path& here) {
  if (program.find('/') != std::string::npos) return is_program(here / program);
  const char* search_path = std::getenv("PATH");
  std::istringstream folders(search_path != nullptr ? search_path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (is_program(fs::path(folder) / program)) return true;
  }
  return false;
}

// The flags end at the batch script, whose own arguments are none of sbatch's.
void look_at(const Words& words, const fs::path& folder, SlurmUse& use) {
  for (auto word = words.begin(); word != words.end(); ++word) {
    const fs::path name = fs::path(*word).filename();
    if ((name != "srun" && name != "sbatch") || !is_installed(*word, folder)) continue;
    (name == "srun" ? use.starts_steps : use.submits) = true;
    if (name == "srun") continue;
    const auto script = std::find_if(word + 1, words.end(), [&](const std::string& each) {
      return each.starts_with("--wrap") || !shell_script_at(folder / each).empty();
    });
    use.sbatch_flags.insert(use.sbatch_flags.end(), word + 1, script);
  }
}

}  // namespace

SlurmUse slurm_use_of(const Words& command, const fs::path& folder) {
  SlurmUse use;
  look_at(command, folder, use);
  use.is_sbatch = use.submits && fs::path(command.front()).filename() == "sbatch";
  if (use) return use;
  for (const Words& line : shell_lines_in(command, folder)) look_at(line, folder, use);
  return use;
}

std::optional<std::string> signal_flag_in(const Words& flags) {
  std::optional<std::string> value;
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (flags[i].starts_with("--signal=")) value = flags[i].substr(flags[i].find('=') + 1);
    if (flags[i] == "--signal" && i + 1 < flags.size()) value = flags[i + 1];
  }
  if (value && value->empty()) return std::nullopt;
  return value;
}

std::optional<std::string> signal_directive_in(std::string_view script) {
  constexpr std::string_view kDirective = "#SBATCH";
  Words flags;
  for (const std::string& line : lines_of(script)) {
    if (!words_of_line(line).empty()) break;  // sbatch reads no directive after the first command
    if (!line.starts_with(kDirective)) continue;
    for (const std::string& word : words_of_line(replaced(line.substr(kDirective.size()), "=", " ")))
      flags.push_back(word);
  }
  return signal_flag_in(flags);
}

}  // namespace ckptcheck
