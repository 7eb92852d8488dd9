#include "harness/supervisor/options.h"

#include <algorithm>

#include "harness/tree/error.h"

namespace ckptcheck::supervisor {
namespace {

constexpr const char* kObstacleFile = "obstacle";

void append(Words& words, const char* flag, const Words& values) {
  words.emplace_back(flag);
  words.insert(words.end(), values.begin(), values.end());
}

}  // namespace

Words command_for(const fs::path& bin, const Options& options) {
  Words words{bin / kProgram};
  if (!options.search_path.empty()) append(words, "--path", {options.search_path});
  if (options.sandbox) append(words, "--isolate", isolate::arguments_for(*options.sandbox));
  if (options.recording) append(words, "--record", crash::arguments_for(*options.recording));
  append(words, "--", options.command);
  return words;
}

Options read_options(const Words& arguments) {
  const Words flags{"--path", "--isolate", "--record", "--"};
  Options options;
  auto flag = arguments.begin();
  while (flag != arguments.end() && *flag != "--" && contains(flags, *flag)) {
    const auto next = std::find_first_of(flag + 1, arguments.end(), flags.begin(), flags.end());
    const Words values(flag + 1, next);
    if (*flag == "--path") options.search_path = join(values, ":");
    if (*flag == "--isolate") options.sandbox = isolate::read_sandbox(values);
    if (*flag == "--record") options.recording = crash::read_recorder_options(values);
    flag = next;
  }
  if (arguments.end() - flag < 2 || *flag != "--")
    throw Error("this program serves `ckptcheck run`, which starts it");
  options.command.assign(flag + 1, arguments.end());
  return options;
}

void leave_obstacle(const isolate::Layer& layer, const Obstacle& obstacle) {
  write_file(layer.folder / kObstacleFile,
             obstacle.exec_error != 0 ? std::to_string(obstacle.exec_error) : obstacle.not_isolated);
}

std::optional<Obstacle> take_obstacle(const isolate::Layer& layer) {
  if (!fs::exists(layer.folder / kObstacleFile)) return std::nullopt;
  const std::string text = read_file(layer.folder / kObstacleFile);
  fs::remove(layer.folder / kObstacleFile);
  return is_digits(text) ? Obstacle{std::stoi(text)} : Obstacle{0, text};
}

}  // namespace ckptcheck::supervisor
