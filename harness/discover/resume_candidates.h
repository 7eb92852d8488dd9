#pragma once

#include "harness/discover/discovered.h"
#include "harness/discover/sightings.h"

// The ways to resume that a program's own interface suggests. Their names only decide what is tried first.
namespace ckptcheck {

// What is known of the checkpoint that a way to resume is to name.
struct CheckpointShape {
  bool run_folder_varies = false;
  Words members;  // the state files in it, if it is a folder
};

// The likeliest first. The unchanged command is not among them.
std::vector<WayToResume> resume_candidates(const Words& command, const std::vector<ProgramOption>& options,
                                           const CheckpointShape& shape);

// The same way, with an option such as --start-epoch set from the checkpoint's name.
std::vector<WayToResume> with_a_start(const WayToResume& way, const std::vector<ProgramOption>& options);

// The same way, with one more option that may load something: a switch, or a path from `companions`, which
// are the other files of a save.
std::vector<WayToResume> with_a_companion(const WayToResume& way, const std::vector<ProgramOption>& options,
                                          const Words& companions);

// The command with these words after it, which may have placeholders.
WayToResume by_appending(const Words& command, const Words& words);

// The variables that a shell script among the command's words reads.
std::vector<ProgramOption> shell_variables(const Words& command, const fs::path& folder);
// That script, if it does not pass its arguments on.
std::optional<std::string> script_that_drops_arguments(const Words& command, const fs::path& folder);

// The index of the script in `bash -c SCRIPT`.
std::optional<std::size_t> inline_script_of(const Words& command);

// Whether one of these words is in the last part of an option's name.
bool is_named(const ProgramOption& option, const Words& words);
std::string shown_name(const ProgramOption& option);
// The words that give a value to an option of the command line.
Words words_setting(const ProgramOption& option, const std::string& value);

}  // namespace ckptcheck
