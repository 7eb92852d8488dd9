#pragma once

#include "harness/formats/file.h"
#include "harness/s3/client.h"

namespace ckptcheck::s3 {

// A fresh prefix, which is the only place where the harness writes or deletes. Each path on the disk has a
// twin under it. Thread-safe.
class Scratch {
 public:
  // Chooses a prefix inside `folder`, and sends no request.
  Scratch(const Settings& settings, const Address& folder);

  const Settings& settings() const { return client_.settings(); }
  Address address_of(const fs::path& path) const;

  // Throws a StoreFailure unless objects can be listed, written and deleted there.
  void require_access();

  // Gives the object the metadata with which that file, or else the last of its name, was downloaded.
  void upload(const fs::path& file, const std::string& name);
  std::vector<Object> list(const fs::path& folder);
  // Into `file`. Returns the version that it read, or nothing if the object is being replaced or deleted.
  std::optional<Object> download(const Address& address, const fs::path& file, const std::string& name);

  // Deletes the twins of all that is under `folder`, and aborts their uploads. "/" stands for everything.
  void clear(const fs::path& folder);

 private:
  Client client_;
  Address root_;
  std::mutex mutex_;
  std::map<std::string, Headers> metadata_;
};

// An object that appeared, was replaced or was deleted.
struct Change {
  std::string name;  // relative to the folder
  bool is_deletion = false;
  std::string metadata;  // the user's own, as text
};

// Keeps a folder on the disk equal to its twin, which the trainer changes. Thread-safe.
class Mirror {
 public:
  // `staging` is a new path on the same file system, outside the folder.
  Mirror(Scratch& scratch, fs::path folder, fs::path staging);

  // Uploads the folder's files. Those under `newest` get a later LastModified than all others.
  void push(const std::optional<fs::path>& newest);

  // Each file appears whole, and a folder only while it holds a file.
  std::vector<Change> pull();

 private:
  bool pull_once(std::vector<Change>& changes);
  void delete_file(const std::string& name);

  Scratch& scratch_;
  fs::path folder_, staging_;
  std::mutex mutex_;
  std::map<std::string, std::string> versions_;  // of the objects whose copies the folder holds
};

}  // namespace ckptcheck::s3
