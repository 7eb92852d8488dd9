#pragma once

#include "harness/discover/sightings.h"
#include "harness/launch/checkpoint_pattern.h"

// From the files that a run wrote to its checkpoints, and to the pattern that matches them.
namespace ckptcheck {

// The files or folders of one kind that a run saved one after the other, such as epoch_1.pt and epoch_2.pt.
struct Series {
  std::map<std::int64_t, fs::path> saves;  // by step
  std::set<fs::path> files;                // the state files in them
  bool is_folder = false;
  bool has_optimizer = false;  // known once it is ranked

  bool holds(const fs::path& path) const;
  bool is_named_best() const;
  // Whether the other is saved in every step in which this one is.
  bool is_saved_with(const Series& other) const;
};

// `locate` says where the bytes of a written file are. Saves before the first step are left out.
std::vector<Series> find_series(const Sightings& sightings, const Locate& locate);

// Drops those of which nothing is left, and puts first the one that most likely serves a resume.
std::vector<Series> ranked(std::vector<Series> all, const Locate& locate);

// Whether a file is named like a checkpoint, or begins like one. `location` has its bytes, if they exist.
bool looks_like_state(const fs::path& path, const fs::path& location);

// The one that is named most like `series`, or null.
const Series* counterpart_of(const Series& series, const std::vector<Series>& of_another_run);

// The paths of the other files that are saved along with these, in terms of a resume's placeholders.
Words companions_of(const Series& series, const std::vector<Series>& all);

using OtherRuns = std::vector<std::vector<Series>>;

// A `checkpoint` pattern, relative to `root`. What other runs name otherwise becomes a wildcard.
std::string pattern_of(const Series& series, const fs::path& root, const OtherRuns& other_runs = {});

// The pattern of the files that differ from this one only in the numbers of their paths.
std::string pattern_like(const fs::path& relative);

}  // namespace ckptcheck
