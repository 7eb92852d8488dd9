#pragma once

#include "harness/formats/file.h"
#include "harness/tree/text.h"

// A rough reading of shell scripts, which is enough to see which programs they start.
namespace ckptcheck {

// Up to a comment. Quotes and the shell's operators only separate words.
Words words_of_line(std::string line);

// With continued lines joined.
Words lines_of(std::string_view script);

// Its text, or nothing if it is no shell script.
std::string shell_script_at(const fs::path& file);

// The lines of a command's `sh -c` strings, and of the shell scripts that it names. It runs in `folder`.
std::vector<Words> shell_lines_in(const Words& command, const fs::path& folder);

}  // namespace ckptcheck
