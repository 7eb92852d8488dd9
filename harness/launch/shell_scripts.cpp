#include "harness/launch/shell_scripts.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

namespace ckptcheck {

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

std::string shell_script_at(const fs::path& file) {
  constexpr std::uintmax_t kLongestScript = 1U << 20U;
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

std::vector<Words> shell_lines_in(const Words& command, const fs::path& folder) {
  std::vector<Words> lines;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const bool is_inline = i > 0 && command[i - 1].starts_with('-') && command[i - 1].ends_with('c');
    for (const std::string& line : lines_of(is_inline ? command[i] : shell_script_at(folder / command[i])))
      lines.push_back(words_of_line(line));
  }
  return lines;
}

}  // namespace ckptcheck
