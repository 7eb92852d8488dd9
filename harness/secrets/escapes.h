#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ckptcheck {

// A text with one layer of escapes undone: those of JSON, Python, the shell, XML and URLs. Colour codes are
// dropped.
class Unescaped {
 public:
  explicit Unescaped(std::string_view escaped);

  bool differs() const { return !anchors_.empty(); }
  const std::string& text() const { return text_; }  // empty unless it differs

  // The offset in the escaped text of an offset in this one.
  std::size_t origin(std::size_t offset) const;

 private:
  std::string text_;
  std::vector<std::pair<std::size_t, std::size_t>> anchors_;  // both offsets, after each escape
};

}  // namespace ckptcheck
