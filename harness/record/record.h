#pragma once

#include <functional>
#include <set>

#include "harness/record/census.h"
#include "harness/record/checksums.h"
#include "harness/record/metrics/logs.h"
#include "harness/record/trace.h"

// All that one run left, whether a trace, the probe or a log showed it. It is plain data, so a test can write
// one down.
namespace ckptcheck {

// What a key of a file is. A label may come from the key's name, and never excuses a difference by itself.
struct Label {
  Component component = Component::kOther;
  std::string
      generator;  // if the key is part of an RNG's state: the hash that the probe shows for that state
};

// Small text files, and the scalars that NumPy can only store as arrays, are values here.
struct Contents {
  Tree tree;
  std::map<std::string, Label, std::less<>> labels;
  bool holds_tensors = false;
  bool is_text = false;
  std::optional<std::string> unread;  // its format, if equal values may be stored as other bytes
  std::optional<std::string> damage;  // why it cannot be opened

  Label label(std::string_view key) const;
  const Value* scalar(std::string_view key) const;  // null unless the key holds one
};

// How the trainer was seen to write a file.
enum class Origin { kUnknown, kWithSave, kApart, kAppended };

// A checkpoint, a folder in one format, or any other file or link in the output folder.
struct RunFile {
  using Members = std::set<std::string>;  // relative to the folder; a file is its own member ""

  std::string path;
  bool is_checkpoint = false;
  std::optional<std::int64_t> step;  // in a checkpoint's name
  Members members{""};
  Members written;        // by this run, which inherited the others
  Members logs;           // and other members that were seen to be no part of a save
  bool was_read = false;  // by this run, which inherited it
  Origin origin = Origin::kUnknown;
  // A checkpoint's keys are its own, and any other file's start with its path. It does not throw.
  std::function<Contents(const Members& except)> open;
};

struct Record {
  std::string name;
  Place place;  // where the case declares it
  std::int64_t total = 0;
  std::int64_t start = 0;  // it must make the steps after `start`, up to and including `stop`
  std::int64_t stop = 0;
  std::optional<std::int64_t> world_size;
  bool resumes = false;
  bool loads = false;  // it resumes, or starts from another run's weights

  Words command;
  fs::path live;                         // what {out} was while it ran
  std::optional<fs::path> resumed_from;  // under `live`
  std::optional<int> hash_seed;          // empty if the user chose it
  std::int64_t began = 0, ended = 0;     // in microseconds, on one clock for all runs of a case
  bool was_ended = false;                // by the harness, after a save

  std::optional<Trace> trace;  // of the first rank
  std::vector<Trace> other_ranks;
  std::optional<std::string> blind;  // why the probe's traces were set aside
  // The probe counts optimizer updates, of which a script's step may have several or none.
  std::optional<std::int64_t> due_updates;
  bool steady = true;  // every step has the same number of them

  Censuses censuses;

  std::vector<LoggedLoss> metrics;            // counted from 1, even if the trainer counts from 0
  bool logs_every_step = false;               // as a fresh run of this case did
  std::optional<std::int64_t> counted_steps;  // by the probe, in a script with no optimizer
  bool rewrote_log = false;                   // so rows from before its start may be copies
  // Each emergency save before this run may or may not hold the counted step in which it was made.
  std::int64_t uncertain_steps = 0;

  std::map<std::string, RunFile> files;  // by their paths in the output folder
  std::optional<std::string> last_save;  // the latest checkpoint among them that this run wrote
  FileWithChecksum file_with_checksum;   // may be empty

  std::int64_t steps() const { return stop - start; }
  bool is_probed() const { return trace && trace->probe; }
  bool is_on_a_device() const { return trace && !trace->backend.empty() && trace->backend != "cpu"; }
  std::int64_t updates() const { return trace ? std::ssize(trace->steps) : 0; }
  std::vector<const Trace*> ranks() const;
  bool counted_as_many_as_remained() const;
  // The counted steps that came after its last write of this file, or in this folder.
  std::optional<std::int64_t> steps_after_writing(const std::string& path) const;
};

// Runs that resume each other, earliest first.
using Lineage = std::vector<const Record*>;

std::set<std::int64_t> steps_of(const std::vector<LoggedLoss>& losses);
// "3 steps from 4 to 12".
std::string span_of(const std::set<std::int64_t>& steps);
// Whether every step from `first` to `last` is among them.
bool logs_all(const std::vector<LoggedLoss>& losses, std::int64_t first, std::int64_t last);

// A path with # for each of its numbers and hexadecimal ids, which files that rotate or carry a date have in
// common.
std::string family_of(std::string_view path);

}  // namespace ckptcheck
