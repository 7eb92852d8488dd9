#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/formats/file.h"
#include "harness/launch/command.h"

namespace ckptcheck {

inline constexpr std::int64_t kMostRunSteps = 1'000'000'000;

// How to start one trainer: docs/trainer-files.md. Commands are split into words and still hold placeholders.
struct TrainerFile {
  fs::path path;  // as the user gave it
  Words train;
  Words resume;
  std::string checkpoint;  // relative to the run's output folder, like `metrics`
  std::optional<std::string> metrics;
  std::int64_t total = 0;
  std::optional<std::int64_t> steps_per_epoch;
  std::optional<double> timeout;
  Words ignore;  // globs of checkpoint keys that are not training state
  std::map<std::string, Words> options;
  std::map<std::string, Words> devices;  // the words that fill {device}
  std::string default_device;
  std::map<std::string, std::string> environment;

  fs::path folder() const { return fs::absolute(path).parent_path(); }
  Words option_names() const;
  Words device_names() const;
};

TrainerFile read_trainer_file(const fs::path& path);

bool uses_placeholder(const Words& words, std::string_view name);

// In seconds.
double read_timeout(const Node& node);

}  // namespace ckptcheck
