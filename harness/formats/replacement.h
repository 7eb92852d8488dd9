#pragma once

#include <cstdio>

#include "harness/formats/file.h"

namespace ckptcheck {

// A new file that takes a path's place in one step, so nothing is written through a link of either kind.
// Until it is committed the path stays as it was. Every failure throws an Error that names the path.
class Replacement {
 public:
  explicit Replacement(fs::path path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  void write(std::string_view text);
  void commit();

 private:
  fs::path path_, staged_;
  std::FILE* stream_ = nullptr;
};

}  // namespace ckptcheck
