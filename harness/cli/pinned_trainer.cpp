#include "harness/cli/pinned_trainer.h"

#include <algorithm>

#include "harness/formats/toml.h"
#include "harness/pin/paths.h"
#include "harness/secrets/secrets.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kHowToTell = "pass `run upgrade` --trainer FILE, or the training command after --";

std::string stripped(std::string_view line) {
  line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t")));
  return std::string(line.substr(0, line.find_last_not_of(" \t\r\n") + 1));
}

// Of "FILE:LINE,LINE": the file, its lines, and the texts of those that are named.
struct NamedLines {
  explicit NamedLines(const std::string& place) : file(place.substr(0, place.rfind(':'))) {
    const std::string text = read_file(file);
    for (const std::string_view line : split_after(text, "\n")) lines.push_back(stripped(line));
    for (const std::string_view number : split_after(std::string_view(place).substr(file.size() + 1), ",")) {
      const std::size_t index = std::stoul(std::string(number)) - 1;
      named.push_back(index < lines.size() ? lines[index] : "");
    }
  }

  std::string text() const { return join(named, "\n"); }

  std::string file;
  Words lines, named;
};

// The script has been edited since, so the numbers may no longer hold.
void find_step_line(const Pin& pin, TrainerFile& trainer) {
  const NamedLines place(trainer.step_line.value());
  if (pin.step_line.empty() || place.text() == pin.step_line) return;
  Words pinned;
  for (const std::string_view line : split_after(pin.step_line, "\n")) pinned.push_back(stripped(line));
  for (const std::string& line : pinned) {
    if (std::ranges::count(place.lines, line) != std::ranges::count(pinned, line)) {
      throw Error("{}: no single line is `{}`, at which the pin counts its steps; {}", place.file, line,
                  kHowToTell);
    }
  }
  Words numbers;
  for (std::size_t i = 0; i < place.lines.size(); ++i) {
    if (contains(pinned, place.lines[i])) numbers.push_back(std::to_string(i + 1));
  }
  trainer.step_line = fmt::format("{}:{}", place.file, join(numbers, ","));
}

}  // namespace

std::optional<std::string> pin_trainer_file(const TrainerFile& trainer, Pin& pin) {
  const fs::path path = fs::absolute(trainer.path).lexically_normal();
  if (!is_inside(path, fs::current_path()))
    return fmt::format("The trainer file lies outside this folder, so {}.", kHowToTell);
  pin.trainer_file = path.lexically_relative(fs::current_path());
  return std::nullopt;
}

std::optional<std::string> pin_discovered_command(const Discovered& discovered, const TrainerFile& trainer,
                                                  Pin& pin) {
  std::string text = trainer_text(discovered, trainer.path);
  text.replace(0, text.find('\n'),
               "# How `ckptcheck run upgrade` starts the trainer, in the current folder. You may edit it.");
  // An upgrade is to use the environment of its own day.
  if (const fs::path program = discovered.command.front();
      program.is_absolute() && !is_inside(program, discovered.folder))
    text = with_folder_replaced(std::move(text), program, program.filename().native());
  text = with_folder_replaced(std::move(text), discovered.folder, ".");
  if (const Words paths = absolute_paths_in(text); !paths.empty())
    return fmt::format("The command is not stored, since it has the absolute path {}; {}.", paths.front(),
                       kHowToTell);

  if (trainer.step_line) pin.step_line = known_secrets().masked_text(NamedLines(*trainer.step_line).text());
  const std::string masked = known_secrets().masked_text(text);
  write_file(pin.folder / kPinTrainer, masked);
  if (masked == text) return std::nullopt;
  return fmt::format("The command's secrets are stored as ***. If the script needs them, {}.", kHowToTell);
}

TrainerFile pinned_trainer(const Pin& pin) {
  if (pin.trainer_file && fs::exists(*pin.trainer_file)) return read_trainer_file(*pin.trainer_file);
  if (pin.trainer_file) {
    throw Error("{}: was pinned with {}, which is not in this folder; go to the project's folder, or {}",
                pin.folder.string(), *pin.trainer_file, kHowToTell);
  }
  const fs::path file = pin.folder / kPinTrainer;
  if (!fs::exists(file))
    throw Error("{}: does not say how to start the trainer; {}", pin.folder.string(), kHowToTell);
  Value document = read_toml(file);
  if (document.find("cwd") == nullptr) document["cwd"] = fs::current_path().string();
  TrainerFile trainer = read_trainer(Node(document, file.string()), file);
  if (trainer.step_line) find_step_line(pin, trainer);
  return trainer;
}

}  // namespace ckptcheck
