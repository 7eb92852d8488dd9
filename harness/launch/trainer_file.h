#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/compare/tally.h"
#include "harness/formats/file.h"
#include "harness/launch/catalogue.h"
#include "harness/launch/command.h"
#include "harness/record/metrics/logs.h"
#include "harness/tree/finding.h"

namespace ckptcheck {

inline constexpr std::int64_t kMostRunSteps = 1'000'000'000;
inline constexpr std::int64_t kMostRanks = 1'000'000;

// In a run's output folder.
inline constexpr const char* kObjectFolder = "s3";

// Cases that are known to fail, and why.
struct KnownFailure {
  std::string glob;
  std::string reason;
  std::optional<Component> component;  // of the root cause; any other cause is a new failure
  Place place;
};

enum class Isolate { kNo, kByAnyMeans, kByTracing };

// A key of one of the script's own config files. A run that needs another value gets a private copy.
struct ConfigKey {
  fs::path file;
  std::string key;  // with dots between its tables
};

// How to make a run longer when the script counts its length in another unit than steps, such as epochs.
struct Length {
  std::int64_t value = 0;  // that gives `total` steps
  Words words;             // to append, with {length}
  std::optional<ConfigKey> config;
};

// The signal on which the trainer saves and exits.
struct Preemption {
  std::string name;  // "TERM"
  int signal = 0;
  double grace = 30;                     // in seconds
  std::vector<std::int64_t> exit_codes;  // beside the ordinary ones
};

// How to start one trainer: docs/trainer-files.md. Commands are split into words and still hold placeholders.
struct TrainerFile {
  fs::path path;   // as the user gave it
  Value document;  // as it was read
  Words train;
  Words resume;
  std::optional<std::pair<ConfigKey, Value>> resume_config;
  fs::path cwd;  // relative to the file's folder
  // A trainer that saves in place cannot be told where to write. This real folder is then its output folder,
  // and each run has its own version of it in its layer.
  std::optional<fs::path> in_place;
  // The s3:// folder of a trainer that saves there. `checkpoint` is then a path in the mirror, kObjectFolder.
  std::optional<std::string> s3_folder;
  Words hide;              // absolute patterns of real files that no run sees
  std::string checkpoint;  // relative to the run's output folder, like `metrics`
  std::optional<std::string> metrics;
  LogFormat log_format;
  std::int64_t total = 0;
  bool stop_at_total = false;  // the script would go on, so the probe ends it
  std::optional<Length> length;
  std::optional<std::string>
      step_line;           // FILE:LINE, at which the probe counts steps if there is no optimizer
  Words side_optimizers;   // the lines of code that make optimizers whose updates are no steps
  Words stage_optimizers;  // those that make the first optimizer of a later stage
  bool inject_seed = false;
  std::optional<std::int64_t> steps_per_epoch;
  std::optional<double> timeout;
  Words ignore;  // globs of checkpoint keys, and of COMPONENT/KEY in a probe's trace, that are not training
                 // state
  Tolerance tolerance;          // for a trainer that does not repeat itself bit for bit
  bool measures_noise = false;  // `rtol = "auto"`, in its place
  std::optional<Preemption> preemption;
  std::map<std::string, std::string>
      on_resume;  // for an option that a resume changes: "flag" or "checkpoint"
  bool probe = true;
  std::optional<double> experiment_budget;  // in seconds, for each resume
  Isolate isolate = Isolate::kByAnyMeans;
  Words writable;  // as the file has them
  std::optional<std::int64_t> ranks;
  std::vector<std::int64_t> reshard_to;
  std::vector<KnownFailure> known_failures;
  std::vector<ListedFault> faults;
  std::map<std::string, Words> options;
  std::map<std::string, Words> devices;  // the words that fill {device}
  std::string default_device;
  std::map<std::string, std::string> environment;

  fs::path folder() const;  // in which its commands run
  bool can_set_total() const { return passes(train, "total") || stop_at_total || length; }
  // Whether the probe ends a run that has this total, since the script would go on.
  bool is_ended_at(std::int64_t steps) const {
    return stop_at_total || (in_place && probe && steps < total && !passes(train, "total"));
  }
  // Whether a resumed run is told which checkpoint to take.
  bool names_checkpoint() const;
  bool logs_losses() const { return metrics || log_format.pattern; }
  Words option_names() const;
  Words device_names() const;
  // Whether a placeholder reaches a run of this command, through its words or the environment.
  bool passes(const Words& command, std::string_view placeholder) const;
};

TrainerFile read_trainer_file(const fs::path& path);
TrainerFile read_trainer(const Node& root, const fs::path& path);

bool uses_placeholder(const Words& words, std::string_view name);

// In seconds.
double read_timeout(const Node& node);

// Those through which a resume can be told of its checkpoint.
Words checkpoint_placeholders();

}  // namespace ckptcheck
