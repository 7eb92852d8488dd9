#pragma once

#include <sys/stat.h>

#include <map>
#include <vector>

#include "harness/crash/operation.h"

// The files of a recording: the operations in order, and the bytes that they wrote.
namespace ckptcheck::crash {

inline constexpr const char* kDataFile = "data";

// Starts with what `root` holds, and knows the nodes that it follows by their inodes.
class Journal {
 public:
  // `log` is a file, relative to `root`, whose content is left out. It may be empty.
  Journal(const fs::path& folder, const fs::path& root, const std::string& log);

  bool is_log(const fs::path& path) const { return path == log_; }

  // kElsewhere if it is not followed.
  NodeId known(const struct stat& status) const;
  NodeId follow(const struct stat& status);
  void forget(const struct stat& status);

  // Follows something that exists already, with all that it holds.
  NodeId take_in(const fs::path& path, const Entry& entry = {});

  void add(const Operation& operation);
  // With the bytes that `source` now has in the range of this write.
  void add_write(Operation write, const fs::path& source);

 private:
  File operations_;
  File data_;
  fs::path log_;
  NodeId last_ = kElsewhere;
  std::map<std::pair<dev_t, ino_t>, NodeId> nodes_;
};

struct JournalText {
  fs::path root;
  std::string log;
  std::vector<Operation> operations;
};

// A last operation that was cut short is dropped.
JournalText read_journal(const fs::path& folder);

// Replaces the operations, and leaves the data as it is.
void rewrite_journal(const fs::path& folder, const JournalText& journal);

// Adds the bytes that `source` has in the range of this write to the end of `data`, and notes their place and
// hash.
void store_bytes(Operation& write, const fs::path& source, File& data);

}  // namespace ckptcheck::crash
