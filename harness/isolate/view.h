#pragma once

#include <sys/stat.h>

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "harness/isolate/sandbox.h"

namespace ckptcheck::isolate {

// The errno with which the kernel would answer.
struct Refusal : std::exception {
  explicit Refusal(int error_number) : error(error_number) {}

  int error;
};

// A name as an isolated run sees it.
struct Entry {
  std::string path;          // absolute, with no link before its last name
  mode_t type = 0;           // 0 if there is nothing
  bool is_real = false;      // the run sees the real file, or for a folder also the real entries
  bool in_layer = false;     // only a folder can be both
  bool is_writable = false;  // the sandbox lets it be changed in place

  bool exists() const { return type != 0; }
  bool is_folder() const { return S_ISDIR(type); }
};

struct Found : Entry {
  Entry parent;
  bool diverted = false;  // the kernel would end elsewhere with the same path
};

// The real files with a run's layer over them. It changes only the layer. Not thread-safe.
class View {
 public:
  explicit View(Sandbox sandbox);

  // Follows an absolute path as the kernel would in the run, where /proc/self is `process`. A path into the
  // layer stands for the name that it serves. Throws a Refusal if a folder on the way cannot be entered.
  Found find(std::string_view path, bool follow_last, pid_t process = 0);
  // Where the bytes are. A folder that is both is opened as the real one, so that it keeps its inode.
  std::string location(const Entry& entry) const;
  // The name that a path into the layer serves. Any other path is returned as it is.
  std::string name_of(const std::string& location) const;

  struct Listed {
    std::uint64_t inode;
    unsigned char type;
  };
  // Whether the kernel's listing of the folder's location would be wrong.
  bool is_merged(const Entry& folder) const;
  std::map<std::string, Listed> list(const Entry& folder) const;

  // Each of these returns the path at which the kernel may change or make the file, and throws a Refusal.
  std::string for_changing(const Found& found, bool keeps_content = true);
  std::string for_making(const Found& found);
  // The whole of it is moved into the layer, so the real one stays hidden after a rename or a removal.
  std::string for_moving(const Found& found);

  void hide(const std::string& path);

  const Sandbox& sandbox() const { return sandbox_; }

 private:
  Entry child(const Entry& parent, std::string_view name);
  void make_folder_in_layer(const std::string& path);
  void copy_up(const Entry& entry, bool keeps_content);
  void copy_up_all(const Entry& entry);

  Sandbox sandbox_;
  std::string files_;
  std::string memory_files_;
  std::unordered_set<std::string> writable_;
  std::set<std::string> removed_;
  std::unordered_map<std::string, Entry> real_folders_;  // those that the layer lacks; a cache
};

}  // namespace ckptcheck::isolate
