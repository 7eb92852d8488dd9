#pragma once

#include <memory>
#include <vector>

#include "harness/formats/file.h"

// Where checkpoints lie: on the disk, or at an address such as s3://bucket/run. Readers reach both through
// these functions, and through `file_bytes`, `read_file`, `entries_now` and `files_under`.
namespace ckptcheck {

// What a path leads to. Links are followed.
struct StoreEntry {
  enum class Kind { kMissing, kFile, kFolder, kOther };

  fs::path path;
  Kind kind = Kind::kMissing;
  bool is_link = false;
  std::uint64_t size = 0;
  double modified = 0;  // in seconds since 1970
  std::string version;  // differs once the file is replaced or written to
};

// The store cannot be reached, or refuses us. That says nothing about a checkpoint, so it is no Error, and no
// reader takes it for damage.
class StoreFailure : public std::exception {
 public:
  explicit StoreFailure(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

// Thread-safe. Any call may throw a StoreFailure.
class Store {
 public:
  virtual ~Store() = default;

  virtual StoreEntry entry_at(const fs::path& path) = 0;
  // In no order. Throws an Error if a folder is there but cannot be listed.
  virtual std::vector<StoreEntry> list(const fs::path& folder) = 0;
  // The bytes of one version of a file. Opening and reading throw an Error if that is gone.
  virtual Tensor open(const fs::path& path) = 0;
};

// Whether it starts as s3:// does.
bool is_address(const fs::path& path);

// Has `store` serve the addresses of a scheme, such as "s3". Call it while no other thread is at work.
void add_store(const std::string& scheme, std::shared_ptr<Store> store);

// Throws a StoreFailure for an address that none serves.
Store& store_of(const fs::path& path);

inline StoreEntry entry_at(const fs::path& path) { return store_of(path).entry_at(path); }
inline std::vector<StoreEntry> list_folder(const fs::path& folder) { return store_of(folder).list(folder); }
inline bool is_present(const fs::path& path) { return entry_at(path).kind != StoreEntry::Kind::kMissing; }
inline bool is_folder(const fs::path& path) { return entry_at(path).kind == StoreEntry::Kind::kFolder; }

// The same as `list_folder`, but empty for a folder that cannot be listed.
std::vector<StoreEntry> list_now(const fs::path& folder);

// Without links. It is empty for a path on the disk that is gone.
fs::path resolved_path(const fs::path& path);

}  // namespace ckptcheck
