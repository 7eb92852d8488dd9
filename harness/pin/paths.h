#pragma once

#include "harness/formats/file.h"
#include "harness/tree/text.h"

// A pin is committed and then used elsewhere, so its strings hold placeholders for the paths of this machine.
namespace ckptcheck {

struct Folders {
  fs::path out;      // as the run saw it
  fs::path project;  // in which the command ran
};

// The home folder, and whatever lies in a top folder of this machine or of a usual cluster. A word such as
// "/n" in a vocabulary is no path.
Words absolute_paths_in(std::string_view text);

// The text with `to` in the place of a folder, wherever a path starts with the whole of that.
std::string with_folder_replaced(std::string text, const fs::path& folder, std::string_view to);

// Of any other absolute path, only the last part is left.
std::string with_placeholders(std::string text, const Folders& folders);

std::string with_folders(std::string text, const Folders& folders);

}  // namespace ckptcheck
