#include "testing/scratch.h"

#include "harness/tree/error.h"

namespace ckptcheck {

Scratch::Scratch() : path_(make_unique_folder(fs::temp_directory_path() / "ckptcheck tést-")) {}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path Scratch::write(const fs::path& name, std::string_view content) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  write_file(file, content);
  return file;
}

fs::path source_path(const fs::path& relative) { return CKPTCHECK_SOURCE_DIR / relative; }

fs::path program_path(std::string_view name) { return fs::path(CKPTCHECK_BIN_DIR) / name; }

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace ckptcheck
