#pragma once

#include <set>

#include "harness/launch/checkpoint_pattern.h"

namespace ckptcheck {

// Sees what a run does with the files that it finds in its output folder, whatever language it is in.
class FileWatch {
 public:
  // Make it just before the run starts.
  explicit FileWatch(fs::path live);
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
  ~FileWatch();

  // Relative to the folder. Ask for these first, once the run is over.
  std::set<std::string> opened_for_reading() const;
  bool has(const std::string& file) const { return stamps_.contains(file); }
  std::set<std::string> unchanged() const;

 private:
  fs::path live_;
  Stamps stamps_;
  int events_ = -1;
  std::map<int, std::string> watched_;
};

// The files and the links in a folder and below it, relative to it. No link is followed.
std::vector<fs::path> entries_under(const fs::path& folder);

}  // namespace ckptcheck
