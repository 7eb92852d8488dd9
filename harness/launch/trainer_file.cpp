#include "harness/launch/trainer_file.h"

#include <algorithm>

#include "harness/formats/toml.h"

namespace ckptcheck {
namespace {

void allow_placeholders(const Node& node, const Words& allowed) {
  for (const std::string& name : placeholders_in(node.text())) {
    if (contains(allowed, name)) continue;
    node.fail(fmt::format("{{{}}} is not a placeholder here; {}", name, suggest(name, allowed)));
  }
}

Words read_command(const Node& node, const Words& placeholders) {
  allow_placeholders(node, placeholders);
  Words words = split_words(node);
  if (words.empty()) node.fail("the command is empty");
  if (words[0].find('=') != std::string::npos && words[0].find('/') > words[0].find('=')) {
    node.fail(fmt::format("commands run without a shell; set {} in the [env] table",
                          words[0].substr(0, words[0].find('='))));
  }
  for (const std::string& word : words) {
    for (const char* name : {"options", "device"}) {
      const std::string whole = fmt::format("{{{}}}", name);
      if (word != whole && uses_placeholder({word}, name)) node.fail(whole + " must be a word of its own");
    }
  }
  return words;
}

// The harness moves, copies and damages these paths, so they must lie in the folder that it made.
std::string read_output_path(const Node& node, const Words& placeholders) {
  allow_placeholders(node, placeholders);
  const std::string text = node.text();
  const fs::path path = fs::path(text).lexically_normal();
  if (path.empty() || *path.begin() != "{out}" || text.find("{out}", 1) != std::string::npos) {
    node.fail("must be {out} or a path inside it, such as \"{out}/last.pt\"");
  }
  return path.lexically_relative("{out}").string();
}

void read_devices(const Node& root, TrainerFile& trainer) {
  for (const Node& device : root.fields_at("devices")) {
    allow_placeholders(device, {"bin"});
    if (trainer.devices.empty()) trainer.default_device = device.key();
    trainer.devices[device.key()] = split_words(device);
  }
  for (const auto& [key, command] : {std::pair{"train", &trainer.train}, {"resume", &trainer.resume}}) {
    if (contains(*command, "{device}") != trainer.devices.empty()) continue;
    root.at(key).fail(trainer.devices.empty() ? "has {device}, but there is no [devices] table"
                                              : "has no {device}, so [devices] would do nothing");
  }
}

Words names_in(const std::map<std::string, Words>& table) {
  Words names;
  for (const auto& [name, words] : table) names.push_back(name);
  return names;
}

}  // namespace

Words TrainerFile::option_names() const { return names_in(options); }
Words TrainerFile::device_names() const { return names_in(devices); }

bool uses_placeholder(const Words& words, std::string_view name) {
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return contains(placeholders_in(word), name); });
}

double read_timeout(const Node& node) { return node.number(0.001, 1e7); }

TrainerFile read_trainer_file(const fs::path& path) {
  const Value value = read_toml(path);
  const Node root(value, path.string());
  check_file_version(root);
  root.allow({"version", "train", "resume", "checkpoint", "metrics", "total", "steps_per_epoch", "timeout",
              "ignore", "options", "devices", "env"});
  TrainerFile trainer{
      .path = path,
      .train = read_command(root.at("train"), {"out", "total", "stop", "options", "device", "bin"}),
      .resume = read_command(root.at("resume"),
                             {"out", "total", "stop", "options", "device", "bin", "checkpoint", "step"}),
      .checkpoint = read_output_path(root.at("checkpoint"), {"out", "step"}),
      .total = root.at("total").integer(1, kMostRunSteps)};
  trainer.ignore = root.texts_at("ignore");
  if (const auto metrics = root.find("metrics")) trainer.metrics = read_output_path(*metrics, {"out"});
  if (const auto steps = root.find("steps_per_epoch"))
    trainer.steps_per_epoch = steps->integer(1, kMostRunSteps);
  if (const auto timeout = root.find("timeout")) trainer.timeout = read_timeout(*timeout);
  for (const Node& option : root.fields_at("options")) {
    allow_placeholders(option, {"value", "out", "bin"});
    trainer.options[option.key()] = split_words(option);
  }
  read_devices(root, trainer);
  bool knows_out = uses_placeholder(trainer.train, "out");
  for (const Node& variable : root.fields_at("env")) {
    allow_placeholders(variable, {"out", "total", "stop", "bin"});
    trainer.environment[variable.key()] = variable.text();
    knows_out = knows_out || uses_placeholder({variable.text()}, "out");
  }
  if (!knows_out) root.at("train").fail("has no {out}, so the trainer would not know where to write");
  return trainer;
}

}  // namespace ckptcheck
