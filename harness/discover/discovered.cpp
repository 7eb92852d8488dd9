#include "harness/discover/discovered.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "harness/formats/json.h"
#include "harness/formats/toml.h"

namespace ckptcheck {
namespace {

std::string toml_command(const Words& words) {
  Words quoted;
  for (const std::string& word : words) {
    const bool is_plain = !word.empty() && word.find_first_of(" \t\n\r\f\v\\'\"|&;<>`$") == std::string::npos;
    quoted.push_back(is_plain ? word : "'" + replaced(word, "'", "'\\''") + "'");
  }
  return to_json(join(quoted, " "));
}

std::string toml_strings(const Words& texts) {
  Words quoted;
  for (const std::string& each : texts) quoted.push_back(to_json(each));
  return join(quoted);
}

std::string config_fields(const ConfigKey& where, const Discovered& discovered) {
  return fmt::format("file = {}, key = {}", to_json(discovered.short_path(where.file)), to_json(where.key));
}

std::string commands_text(const Discovered& discovered, const fs::path& file) {
  const Words train = as_pattern(discovered.command);
  const std::optional<WayToResume>& resume = discovered.resume;
  std::string text = fmt::format("train = {}\nresume = {}\n", toml_command(train),
                                 toml_command(resume ? resume->command : train));
  if (resume && resume->config) {
    text += fmt::format("resume_config = {{ {}, value = {} }}\n",
                        config_fields(resume->config->first, discovered), to_json(resume->config->second));
  }
  const fs::path cwd =
      discovered.folder.lexically_relative(fs::weakly_canonical(fs::absolute(file).parent_path()));
  return cwd == "." ? text : text + fmt::format("cwd = {}\n", to_json(cwd.string()));
}

std::string files_text(const Discovered& discovered) {
  Words hide;
  for (const std::string& each : discovered.hide) hide.push_back(discovered.short_path(each));
  return fmt::format(
      "\n# The script saves in place. Each run gets a private copy of `out`, without the files that `hide` "
      "matches.\n"
      "out = {}\ncheckpoint = {}\nhide = [{}]\n",
      to_json(discovered.short_path(discovered.out)),
      to_json(discovered.short_path(discovered.out / discovered.checkpoint)), toml_strings(hide));
}

std::string steps_text(const Discovered& discovered) {
  std::string text = fmt::format("\ntotal = {}\n", discovered.total);
  if (discovered.stop_at_total) text += "stop_at_total = true  # the script would go on\n";
  if (const auto steps = discovered.steps_per_epoch()) text += fmt::format("steps_per_epoch = {}\n", *steps);
  if (discovered.step_line)
    text += fmt::format("step_line = {}\n", to_json(discovered.short_path(*discovered.step_line)));
  if (!discovered.side_optimizers.empty())
    text += fmt::format("side_optimizers = [{}]\n", toml_strings(discovered.side_optimizers));
  if (!discovered.stage_optimizers.empty())
    text += fmt::format("stage_optimizers = [{}]\n", toml_strings(discovered.stage_optimizers));
  if (const std::optional<Length>& length = discovered.length) {
    text += fmt::format("length = {{ value = {}, {} }}\n", length->value,
                        length->config ? config_fields(*length->config, discovered)
                                       : "words = " + toml_command(length->words));
  }
  // Even a script that seeds its training may draw its validation set with no seed.
  text += "inject_seed = true  # for any RNG that the script does not seed\n";
  if (!discovered.signal.empty())
    text += fmt::format("signal = \"{}\"  # the script handles it; take this out if it does not save then\n",
                        discovered.signal);
  constexpr double kSlowRun = 30;
  if (discovered.seconds > kSlowRun)
    text += fmt::format("timeout = {}\n", std::llround(10 * discovered.seconds));
  return text;
}

std::string offline_text() {
  return std::string(
             "\n[env]  # No test run reports to an experiment tracker or pushes to a hub.\n"
             "HF_HUB_OFFLINE = \"1\"\nWANDB_MODE = \"offline\"\nCOMET_MODE = \"offline\"\nCOMET_START_ONLINE "
             "= \"0\"\n"
             "NEPTUNE_MODE = \"offline\"\nCLEARML_OFFLINE_MODE = \"1\"\nSWANLAB_MODE = \"offline\"\n") +
         // MLflow is local unless this names a server.
         (std::getenv("MLFLOW_TRACKING_URI") != nullptr ? "MLFLOW_TRACKING_URI = \"\"\n" : "");
}

}  // namespace

bool WayToResume::has(const std::string& placeholder) const {
  return shown.find("{" + placeholder + "}") != std::string::npos;
}

std::string Discovered::short_path(const fs::path& path) const {
  return is_inside(path, folder) ? path.lexically_relative(folder) : path;
}

std::optional<std::int64_t> Discovered::steps_per_epoch() const {
  std::int64_t epochs = 0;
  const bool are_even = std::ranges::all_of(
      epoch_ends, [&](std::int64_t end) { return end == ++epochs * *epoch_ends.begin(); });
  return are_even && epochs > 0 ? std::optional(*epoch_ends.begin()) : std::nullopt;
}

Words as_pattern(const Words& command) {
  Words words;
  // A shell would take NAME=VALUE before a command for a variable.
  if (command.front().find('=') != std::string::npos && !fs::exists(command.front()))
    words.emplace_back("env");
  for (const std::string& word : command) words.push_back(with_braces_doubled(word));
  return words;
}

std::string trainer_text(const Discovered& discovered, const fs::path& file) {
  return "# How ckptcheck starts this trainer. Run it with: ckptcheck run --trainer THIS_FILE\n" +
         commands_text(discovered, file) + files_text(discovered) + steps_text(discovered) +
         "\n# Keys and files that may differ after a resume.\nignore = []\n"
         "\n# If unbroken runs differ, as on most GPUs, their noise is the tolerance. Otherwise every bit "
         "counts.\n"
         "rtol = \"auto\"\n" +
         offline_text();
}

TrainerFile trainer_of(const Discovered& discovered, const fs::path& file) {
  const Value document = parse_toml(trainer_text(discovered, file), file);
  return read_trainer(Node(document, file.string()), fs::absolute(file));
}

}  // namespace ckptcheck
