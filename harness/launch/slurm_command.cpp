#include "harness/launch/slurm_command.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace ckptcheck {
namespace {

constexpr std::uintmax_t kLongestScript = 1U << 20U;

// Up to a comment. Quotes and the shell's operators only separate words.
Words words_of_line(std::string line) {
  std::ranges::replace_if(
      line, [](char c) { return std::string_view("\"'`;&|()").find(c) != std::string::npos; }, ' ');
  Words words;
  std::istringstream stream(line);
  for (std::string word; stream >> word && !word.starts_with('#');) words.push_back(word);
  return words;
}

Words lines_of(std::string_view script) {
  Words lines;
  std::istringstream stream(replaced(std::string(script), "\\\n", " "));
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

// Empty if it is anything else.
std::string shell_script_at(const fs::path& file) {
  std::error_code missing;
  if (!fs::is_regular_file(file, missing) || fs::file_size(file, missing) > kLongestScript ||
      access(file.c_str(), R_OK) != 0)
    return "";
  std::array<char, 256> start{};
  std::ifstream(file).getline(start.data(), start.size());
  const std::string_view line = start.data();
  const Words first = line.starts_with("#!") ? words_of_line(std::string(line.substr(2))) : Words{};
  const bool has_a_shell =
      std::ranges::any_of(first, [](const std::string& word) { return word.ends_with("sh"); });
  return has_a_shell || file.extension() == ".sh" ? read_file(file) : "";
}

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
  for (std::size_t i = 0; i < command.size(); ++i) {
    const bool is_inline = i > 0 && command[i - 1].starts_with('-') && command[i - 1].ends_with('c');
    for (const std::string& line : lines_of(is_inline ? command[i] : shell_script_at(folder / command[i])))
      look_at(words_of_line(line), folder, use);
  }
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
