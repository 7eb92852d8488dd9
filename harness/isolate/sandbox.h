#pragma once

#include <set>
#include <vector>

#include "harness/formats/file.h"
#include "harness/tree/text.h"

// Keeping a trainer's writes away from the user's files: docs/trainer-files.md.
namespace ckptcheck::isolate {

inline constexpr const char* kSharedMemory = "/dev/shm";

// What one run has changed outside the harness's folders. Both means of isolation leave it in this form.
struct Layer {
  fs::path folder;

  // Holds each file that was made or changed, under its absolute path.
  fs::path files() const { return folder / "files"; }
  fs::path place_of(const fs::path& absolute) const { return files() / absolute.relative_path(); }

  // The real paths that the run no longer sees, with all under them, since it removed or replaced them.
  std::set<std::string> removed() const;
  void add_removed(const std::string& path) const;

  // Exists if a traced run has moved or linked a file in a way that overlays refuse.
  fs::path beyond_overlays() const { return folder / "beyond-overlays"; }
};

enum class Means { kOverlays, kTracing };

// How one command is isolated.
struct Sandbox {
  Means means = Means::kTracing;
  Layer layer;
  // A folder in /dev/shm, or empty. Writes to /dev/shm go there, since a GPU cannot pin pages of a disk.
  fs::path memory;
  std::vector<fs::path> writable;  // canonical paths under which writes are real

  fs::path user_namespace;         // for overlays: a path that opens it
  std::vector<fs::path> overlays;  // for overlays: the folders that get one. All else is read-only
  bool serves_forks = false;       // the command's children move to the sandboxes of other runs

  fs::path memory_files() const { return memory / "files"; }
  // Where the layer keeps a path while the command runs.
  fs::path place_of(const fs::path& absolute) const;
};

Words arguments_for(const Sandbox& sandbox);
Sandbox read_sandbox(const Words& arguments);

// Whether `path` is one of the folders, or lies under one.
bool is_inside_any(const fs::path& path, const std::vector<fs::path>& folders);

}  // namespace ckptcheck::isolate
