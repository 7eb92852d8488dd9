#include "harness/formats/replacement.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <random>
#include <utility>

namespace ckptcheck {

Replacement::Replacement(fs::path path)
    : path_(std::move(path)),
      staged_(path_.parent_path() / fmt::format(".ckptcheck-{:08x}", std::random_device()())),
      stream_(std::fopen(staged_.c_str(), "wxe")) {
  if (stream_ == nullptr) fail_system_call(path_, "cannot create");
  if (struct stat old{}; lstat(path_.c_str(), &old) == 0 && S_ISREG(old.st_mode))
    fchmod(fileno(stream_), old.st_mode & ACCESSPERMS);
}

Replacement::~Replacement() {
  if (stream_ != nullptr) std::fclose(stream_);
  if (!staged_.empty()) std::remove(staged_.c_str());
}

void Replacement::write(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stream_) != text.size() || std::fflush(stream_) != 0)
    fail_system_call(path_, "cannot write");
}

void Replacement::commit() {
  if (std::fclose(std::exchange(stream_, nullptr)) != 0) fail_system_call(path_, "cannot write");
  if (std::rename(staged_.c_str(), path_.c_str()) != 0) fail_system_call(path_, "cannot replace");
  staged_.clear();
}

}  // namespace ckptcheck
