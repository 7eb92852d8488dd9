#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <string>
#include <string_view>

#include "harness/formats/file.h"

namespace ckptcheck {

// Bytes that a reader parses: a file, a part of one, or an archive's member. Every access is checked.
struct Region {
  std::string name;  // starts each error
  ByteReader read;
  std::uint64_t size = 0;
  // The memory into which shared references have multiplied. A file may hold any number of pickles, so all of
  // its parts keep one count.
  std::shared_ptr<std::atomic<std::uint64_t>> multiplied = std::make_shared<std::atomic<std::uint64_t>>();

  static Region of_file(const fs::path& path);
  static Region of_text(std::string name, std::string_view text);

  [[noreturn]] void fail(std::uint64_t offset, std::string_view cause) const;

  // `what` names the part if it reaches past the end.
  Region part(std::uint64_t offset, std::uint64_t count, std::string_view what) const;
  std::string text(std::uint64_t offset, std::uint64_t count, std::string_view what) const;
  std::string start(std::uint64_t most) const { return text(0, std::min(most, size), ""); }

  Tensor opaque() const;
};

// Reads a region from front to back, through a buffer.
class Cursor {
 public:
  // `what` names the structure if the region ends inside it.
  Cursor(Region region, std::uint64_t position, std::string what);

  const Region& region() const { return region_; }
  std::uint64_t position() const { return position_; }
  std::uint64_t left() const { return region_.size - position_; }

  // The view lasts until the next call.
  std::string_view take(std::uint64_t count);
  void skip(std::uint64_t count);
  std::string line();         // without its end
  std::uint64_t line_size();  // with its end; the cursor stays

  template <typename T>
  T number(std::endian order = std::endian::little) {
    std::array<char, sizeof(T)> bytes{};
    take(sizeof(T)).copy(bytes.data(), sizeof(T));
    if (order == std::endian::big) std::reverse(bytes.begin(), bytes.end());
    return std::bit_cast<T>(bytes);
  }

 private:
  void fill(std::uint64_t count);

  Region region_;
  std::uint64_t position_ = 0;
  std::string what_;
  std::string buffer_;
  std::uint64_t buffer_start_ = 0;
};

}  // namespace ckptcheck
