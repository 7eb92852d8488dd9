#pragma once

#include "harness/formats/file.h"

namespace ckptcheck {

// 0 for what is gone, or is no regular file.
std::uint64_t size_now(const fs::path& file);

// Refuses a file of more than `most` bytes without reading it. `kind` is such as "a TOML file".
void require_size_within(const fs::path& file, std::uint64_t most, std::string_view kind);

// Whether the file system of `folder` has next to no bytes beyond `needed`, or no inode, left for this user.
bool is_disk_full(const fs::path& folder, std::uint64_t needed = 0);

// Copies a file or a folder to a new path. Links stay links, special files are left out, and modification
// times are kept, since a trainer may pick its newest checkpoint by them.
void copy_tree(const fs::path& from, const fs::path& to);

// The same with hard links, for files that nothing will change.
void link_tree(const fs::path& from, const fs::path& to);

// Also if a trainer has made parts of it read-only. Links are not followed.
void remove_folder(const fs::path& folder);
// The same, where a failure is no error. False if something is left.
bool discard_folder(const fs::path& folder);

}  // namespace ckptcheck
