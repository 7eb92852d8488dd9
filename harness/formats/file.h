#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "harness/tree/tensor.h"

namespace ckptcheck {

namespace fs = std::filesystem;

// Throws an Error made of the path, the action ("cannot open") and errno.
[[noreturn]] void fail_system_call(const fs::path& path, std::string_view action);

// An open descriptor. Every failure throws an Error that names the file.
class File {
 public:
  static File create(const fs::path& path);  // empties a file that exists
  static File append(const fs::path& path);
  static File open(const fs::path& path);  // for reading; a folder can be opened to sync it
  static File temporary();                 // has no name, and is gone once it is closed
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  std::uint64_t size() const;  // refuses anything but a regular file
  void read(std::uint64_t offset, std::span<std::byte> into) const;
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void write_at(std::uint64_t offset, std::span<const std::byte> bytes);
  void sync();
  // Has the disk begin on what was written, so that sync() has less to wait for. It guarantees nothing.
  void start_writeback();

 private:
  File(fs::path path, int flags);
  explicit File(std::string pattern);

  fs::path path_;
  int descriptor_;
};

// A file's bytes, read on demand. The file stays open while a copy of the tensor lives.
Tensor file_bytes(const fs::path& path);

std::string read_file(const fs::path& path);
void write_file(const fs::path& path, std::string_view content);

// Reads text as editors save it, with a byte-order mark or as UTF-16, and returns UTF-8.
std::string read_text(const fs::path& path);

// The files in a folder and its subfolders, relative to it and sorted. Links are followed.
std::vector<fs::path> files_under(const fs::path& folder);

// What a folder holds, in no order. It may be changing, gone, or no folder at all.
std::vector<fs::path> entries_now(const fs::path& folder);

// Whether `path` is `folder` or lies under it, judged by their names alone.
bool is_inside(const fs::path& path, const fs::path& folder);

// Makes a folder that did not exist, named `prefix` and six random characters.
fs::path make_unique_folder(const fs::path& prefix);

}  // namespace ckptcheck
