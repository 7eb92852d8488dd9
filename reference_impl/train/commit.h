#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/formats/file.h"
#include "harness/formats/manifest.h"

namespace ckptcheck::reference {

// Writes a sealed folder that is either absent or whole after a crash: files go into a temporary folder
// beside it and are synced, that folder is synced and renamed, and the parent is synced. A writer that is
// destroyed before commit() leaves nothing behind.
class FolderWriter {
 public:
  // `ours` names the files that such a folder can have, whether or not this one gets them.
  FolderWriter(const fs::path& folder, Words ours);
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;
  ~FolderWriter();

  void add(const std::string& name, const std::function<void(const ByteSink&)>& produce);
  void add(const std::string& name, std::string_view text);

  // An earlier folder of that name is replaced in one step. Files in it that are not ours are carried
  // over.
  void commit();

 private:
  void replace_earlier();

  fs::path folder_;
  fs::path temporary_;
  Words ours_;
  Manifest manifest_;
};

// Makes the folder and any missing parents, and syncs the entries that it adds.
void make_durable_folder(const fs::path& folder);

}  // namespace ckptcheck::reference
