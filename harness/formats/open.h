#pragma once

#include <set>

#include "harness/formats/checkpoint.h"

// Opening a checkpoint in any format: docs/formats.md. Each function throws an Error that names the file and
// the cause if it is damaged, and an UnreadFormat if we know its format only by name.
namespace ckptcheck {

// A file or a folder. A file in no known format is one leaf of opaque bytes.
// Of a folder, the files in `except` are left out.
Checkpoint open_checkpoint(const fs::path& path, const std::set<std::string>& except = {});

// Its tree alone. A file inside it that we know only by name is refused too.
Tree open_tree(const fs::path& path);

// For a path that the user gave, which must be in a format that we read; perhaps only a subtree of it.
Checkpoint open_branch(const fs::path& path, const std::optional<std::string>& branch);

// What follows is for the readers of folders.

// Throws if the whole of it is only opaque bytes.
void require_parsed(const Checkpoint& checkpoint, const fs::path& path);

// `name` is how `files` lists it.
Checkpoint open_file(const fs::path& path, const std::string& name);

Checkpoint read_archive(const Region& file);

// Throws if the file is empty, or is what a failed download leaves.
void require_content(const Region& file);

// A file that an index names. It must exist, and its name must not lead out of the index's folder.
fs::path named_file(const fs::path& index, const std::string& name);

}  // namespace ckptcheck
