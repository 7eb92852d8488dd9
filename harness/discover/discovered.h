#pragma once

#include <set>

#include "harness/launch/trainer_file.h"

namespace ckptcheck {

// One change to the user's command that may make it resume.
struct WayToResume {
  std::string shown;  // for people: "--resume {checkpoint}"
  Words command;      // with placeholders
  std::optional<std::pair<ConfigKey, Value>> config;
  bool is_named_so = false;  // it is called something like "resume", or is no option at all
  bool is_told_its_step = false;
  Words options;  // the names of those that it sets

  bool has(const std::string& placeholder) const;
};

struct Attempt {
  std::string way;
  std::string outcome;  // "read no checkpoint"
};

// What `check` has learnt about a command so far. Steps are optimizer updates, and paths are absolute.
struct Discovered {
  Words command;
  fs::path folder;  // in which it runs
  std::string framework;

  fs::path out;
  std::string checkpoint;  // a pattern, relative to `out`
  Words hide;
  std::set<std::int64_t> saves;               // the steps of the checkpoints, up to `total`
  std::set<std::int64_t> later_saves;         // those that were seen after it
  std::optional<std::int64_t> another_digit;  // the first with a longer name, as 10 has after 9
  bool shows_its_end = false;                 // by a trace or an export, even if it saves no checkpoint there
  Words other_state;                          // the patterns of what else it saves
  std::set<std::int64_t> best_saves;          // the steps of one of those that is saved only now and then
  std::vector<fs::path> logs;

  std::int64_t total = 0;
  bool stop_at_total = false;
  std::set<std::int64_t> epoch_ends;
  std::optional<std::string> step_line;
  std::optional<std::string> line_after_save;  // the step line if it turns out to save before it trains
  bool saves_before_its_step = false;
  Words side_optimizers;   // the lines of code that make them
  Words stage_optimizers;  // those that make the first optimizer of a later stage
  std::optional<Length> length;
  double seconds = 0;  // of one run

  std::string signal;                // that the script handles, such as "TERM"
  std::optional<bool> seeds_itself;  // as far as its training shows; empty without a trace
  std::optional<WayToResume> resume;
  std::vector<Attempt> tried;
  Words notes;

  bool wants_others = false;       // whether the next two are looked for
  std::vector<Discovered> others;  // for each further series of checkpoints that the command resumes from
  Words not_resumed;               // the patterns of those that may be checkpoints too, and are not tested

  // Relative to `folder`, if it lies inside.
  std::string short_path(const fs::path& path) const;
  // Empty unless all epochs are as long.
  std::optional<std::int64_t> steps_per_epoch() const;
};

// A command as a trainer file has it, so that no word of it is taken for a placeholder.
Words as_pattern(const Words& command);

// The trainer file for it, to be saved as `file`.
std::string trainer_text(const Discovered& discovered, const fs::path& file);
// What `run` would read from that file, which need not exist.
TrainerFile trainer_of(const Discovered& discovered, const fs::path& file);

}  // namespace ckptcheck
