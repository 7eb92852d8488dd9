#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/formats/file.h"
#include "harness/formats/manifest.h"

namespace ckptcheck::reference {

// The steps that make a folder durable, each of which a fault can replace.
struct Disk {
  Disk();

  std::function<void(File&)> sync_file;
  std::function<void(const fs::path&)> sync_folder;
  // Makes the folder in which the files of `folder` are written.
  std::function<fs::path(const fs::path& folder)> stage;
  // Gives that its name. Returns where an earlier folder of that name is now, if there was one.
  std::function<fs::path(const fs::path& staged, const fs::path& folder)> publish;
};

// Writes a sealed folder that is either absent or whole after a crash: files go into a temporary folder
// beside it and are synced, that folder is synced and renamed, and the parent is synced. A writer that is
// destroyed before commit() leaves nothing behind.
class FolderWriter {
 public:
  // `ours` names the files that such a folder can have, whether or not this one gets them.
  FolderWriter(const fs::path& folder, Words ours, Disk disk);
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;
  ~FolderWriter();

  void add(const std::string& name, const std::function<void(const ByteSink&)>& produce);
  void add(const std::string& name, std::string_view text);

  // An earlier folder of that name is replaced in one step. Files in it that are not ours are carried
  // over.
  void commit();

 private:
  void carry_over(const fs::path& earlier) const;

  Disk disk_;
  fs::path folder_;
  fs::path temporary_;
  Words ours_;
  Manifest manifest_;
};

// Makes the folder and any missing parents, and syncs the entries that it adds.
void make_durable_folder(const fs::path& folder);

}  // namespace ckptcheck::reference
