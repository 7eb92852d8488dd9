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

// Of "FILE:LINE": the file, its lines, and the index of that one.
struct StepLine {
  explicit StepLine(const std::string& place)
      : file(place.substr(0, place.rfind(':'))), index(std::stoul(place.substr(file.size() + 1)) - 1) {
    const std::string text = read_file(file);
    for (const std::string_view line : split_after(text, "\n")) lines.push_back(stripped(line));
  }

  std::string text() const { return index < lines.size() ? lines[index] : ""; }

  std::string file;
  std::size_t index;
  Words lines;
};

// The script has been edited since, so the number may no longer hold.
void find_step_line(const Pin& pin, TrainerFile& trainer) {
  const StepLine line(trainer.step_line.value());
  if (pin.step_line.empty() || line.text() == pin.step_line) return;
  if (std::ranges::count(line.lines, pin.step_line) != 1) {
    throw Error("{}: no single line is `{}`, at which the pin counts its steps; {}", line.file, pin.step_line,
                kHowToTell);
  }
  trainer.step_line =
      fmt::format("{}:{}", line.file, std::ranges::find(line.lines, pin.step_line) - line.lines.begin() + 1);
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

  if (trainer.step_line) pin.step_line = known_secrets().masked_text(StepLine(*trainer.step_line).text());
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
