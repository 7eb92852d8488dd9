#include "harness/formats/text_errors.h"

#include <algorithm>

#include "harness/tree/text.h"

namespace ckptcheck {

void fail_in_text(std::string_view text, std::size_t offset, const Place& start, std::string_view cause) {
  const std::string_view before = text.substr(0, offset);
  if (start.line == 0) throw PlacedError(start, fmt::format("{}, at its byte {}", cause, before.size()));
  const auto lines = static_cast<int>(std::count(before.begin(), before.end(), '\n'));
  throw PlacedError({start.file, start.line + lines}, std::string(cause));
}

std::string excerpt_at(std::string_view text, std::size_t offset) {
  constexpr std::size_t kAround = 24;
  const std::size_t at = std::min(offset, text.size());
  std::size_t begin = std::max(text.substr(0, at).rfind('\n') + 1, at - std::min(at, kAround));
  while (begin < at && (static_cast<unsigned char>(text[begin]) & 0xC0U) == 0x80) ++begin;
  const std::string_view line = text.substr(begin, text.find_first_of("\r\n", at) - begin);
  return line.empty() ? "" : fmt::format(", near `{}`", shortened(line, 2 * kAround));
}

void refuse_nul(std::string_view text, const Place& start, std::string_view language) {
  const std::size_t at = text.find('\0');
  if (at == std::string_view::npos) return;
  const char* guess = "; the file is damaged, or is UTF-16 without a byte-order mark: save it as UTF-8";
  fail_in_text(text, at, start,
               fmt::format("not valid {}: a NUL byte{}", language, start.line > 0 ? guess : ""));
}

void refuse_other_encodings(std::string_view text, const Place& start) {
  for (std::size_t at = 0; at < text.size();) {
    const std::string_view line = text.substr(at, text.find('\n', at) - at);
    if (!is_utf8(line)) fail_in_text(text, at, start, "the line is not UTF-8; save the file as UTF-8");
    at += line.size() + 1;
  }
}

}  // namespace ckptcheck
