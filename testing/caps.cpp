#include "testing/caps.h"

namespace ckptcheck {

bool is_capped() { return CKPTCHECK_CAPS != 0; }

std::string capped(const std::string& line) {
  return (is_capped() ? "(ulimit -v 1048576 -t 10 && " : "(") + line + ")";
}

std::string repeated(std::string_view piece, std::size_t times) {
  std::string text(piece);
  while (text.size() < piece.size() * times) text += text;
  text.resize(piece.size() * times);
  return text;
}

}  // namespace ckptcheck
