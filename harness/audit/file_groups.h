#pragma once

#include "harness/audit/names.h"
#include "harness/tree/text.h"

// Which of a folder's files were saved together.
namespace ckptcheck::audit {

struct FileGroup {
  std::string path;  // the file that stands for it; empty if the folder itself does
  Name name;
  Words members;  // empty if that file is alone
};

// Whether its suffix is one that weights or training state are saved under.
bool may_be_saved_state(const std::string& file);

// Leaves out the files that can be no part of a checkpoint.
std::vector<FileGroup> group_files(const Words& files);

}  // namespace ckptcheck::audit
