#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "harness/formats/file.h"

namespace ckptcheck {

// A temporary folder for one test. Its name has a space and an accent, as users' folders do.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

  // Writes a file, making the folders on the way, and returns its path.
  fs::path write(const fs::path& name, std::string_view content) const;

 private:
  fs::path path_;
};

fs::path source_path(const fs::path& relative);
fs::path program_path(std::string_view name);

// The message of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

}  // namespace ckptcheck
