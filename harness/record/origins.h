#pragma once

#include "harness/record/record.h"

// Which files a Python script writes as part of a save, from the calls in which it opened them.
namespace ckptcheck {

struct FileEvent {
  enum class Kind { kRead, kWrite, kAppend, kStep };  // the first step has no path
  Kind kind;
  std::string path;  // in the output folder
  Words calls;       // the script's own, outermost first, each as FILE:FUNCTION:LINE
  std::size_t process = 0;
  std::int64_t updates = 0;  // that had been made, or 0 if the probe had seen none
};
using FileEvents = std::vector<FileEvent>;

// Of every process that left a list in the probe's folder.
FileEvents read_file_events(const fs::path& folder);

// The origin of each path that was written. `is_saved` tells the paths of checkpoints and of other weights.
std::map<std::string, Origin> origins_of(const FileEvents& events,
                                         const std::function<bool(const std::string&)>& is_saved);

// The paths that were opened for reading only after a save, as a summary that is brought up to date is. The
// resume did not need those.
std::set<std::string> read_only_later(const FileEvents& events,
                                      const std::function<bool(const std::string&)>& is_saved);

}  // namespace ckptcheck
