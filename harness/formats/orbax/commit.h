#pragma once

#include "harness/formats/folder_format.h"

// What Orbax writes around a save: the list of its items, and the marks of its commit.
namespace ckptcheck {

// On a disk, Orbax writes a save under such a name, and commits it by renaming the folder.
bool is_uncommitted_orbax_name(std::string_view name);
[[noreturn]] void refuse_uncommitted_orbax(const fs::path& folder);

bool has_orbax_commit_files(const FolderListing& folder);

// Reads the JSON items, and the user's own metadata. Times and paths of the commit do not become keys. Throws
// an Error if the save was never committed, or lacks an item.
Checkpoint read_orbax_commit(const FolderListing& folder);

}  // namespace ckptcheck
