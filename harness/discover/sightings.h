#pragma once

#include <map>
#include <set>

#include "harness/formats/file.h"
#include "harness/tree/node.h"

// What the probe saw a command do while it was being discovered: docs/architecture.md.
namespace ckptcheck {

// One setting that a program offers.
struct ProgramOption {
  enum class Source { kFlag, kSubcommand, kHydra, kDotlist, kEnvironment, kConfig, kVariable };

  Source source = Source::kFlag;
  std::string name;
  Value value;  // null if it is a string, which may be a secret
  bool is_switch = false;
  std::string help;
  Words choices;
  std::string before;     // the subcommand that it must precede, or would replace
  fs::path file;          // of a config key
  bool is_guess = false;  // the source looks it up, and the config lacks it
};

struct SeenWrite {
  enum class Kind { kWrite, kAppend, kLink };

  Kind kind = Kind::kWrite;
  fs::path path;          // absolute, after any rename in the same step
  std::int64_t step = 0;  // the updates that came before it
  // If no step had been seen: the first lines of the loops around it, from the outermost to the last that
  // trains.
  Words loops;
  std::optional<std::string> after_save;  // the next line of that one, if most of its training comes after
  bool was_renamed = false;
};

struct SeenOptimizer {
  Words lines;                 // of the user's code that led to its making, from the outermost
  bool is_apart = false;       // it was made in mid-training, and no other had any of its parameters
  bool leaves_others = false;  // it was made in mid-training, and some other had none of its parameters
  std::int64_t first = 0, last = 0, steps = 0;
};

using Counters = std::map<std::string, std::int64_t>;

struct Sightings {
  fs::path folder;  // in which the command runs
  std::int64_t steps = 0;
  std::int64_t warm_up_steps = 0;  // that came before those, and were undone
  bool steps_began_again = false;  // so a second process trained
  bool has_epochs = false;
  bool had_torch = false;  // when it wrote before its first step
  Words signals;           // that the script handles, such as "TERM"
  std::set<std::int64_t> epoch_ends;
  std::map<std::int64_t, Counters> counters;  // by step: the first, and each one after a write
  std::vector<SeenWrite> writes;
  std::vector<fs::path> reads;  // before the first step
  std::vector<ProgramOption> options;
  std::map<std::int64_t, SeenOptimizer> optimizers;  // those that have stepped, in the order of their making

  void add(const Node& event);
};

// Follows the probe's file while it grows.
class SightingsReader {
 public:
  explicit SightingsReader(fs::path folder) : sightings_{.folder = std::move(folder)} {}

  const Sightings& read_on(const fs::path& probe_folder);

 private:
  Sightings sightings_;
  std::uint64_t offset_ = 0;
};

}  // namespace ckptcheck
