#pragma once

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

// The names in one folder, sorted, without those that another format has read.
struct FolderListing {
  fs::path path;
  Words files, folders;
};

// A format whose checkpoint is several files.
struct FolderFormat {
  bool (*detect)(const FolderListing&);
  // The result's `files` are relative to the folder, and may lie in its subfolders. What it does not list is
  // read as if it were alone. Its `format` is empty unless it stands for the whole folder.
  Checkpoint (*read)(const FolderListing&);
};

}  // namespace ckptcheck
