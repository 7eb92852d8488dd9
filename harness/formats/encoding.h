#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ckptcheck {

struct Decoded {
  std::string text;                       // UTF-8; it ends before an invalid character
  std::optional<std::size_t> invalid_at;  // the byte at which that character starts
  std::string_view encoding = "UTF-8";
};

// Decodes bytes as their byte-order mark says. UTF-8, which needs no mark, is not validated: a log may hold
// any bytes, and a parser can name the line.
Decoded decode_text(std::string bytes);

}  // namespace ckptcheck
