#include "harness/tree/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace ckptcheck {
namespace {

constexpr char32_t kStrayByte = 0xDC00;

bool is_surrogate(char32_t point) { return point >= 0xD800 && point <= 0xDFFF; }

// Takes the first code point off a text that is not empty.
char32_t take_code_point(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const std::size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : lead >= 0xC0 ? 2 : 1;
  bool valid = lead < 0x80 || (size > 1 && lead < 0xF8 && size <= text.size());
  char32_t point = size == 1 ? lead : lead & (0x7FU >> size);
  for (std::size_t i = 1; valid && i < size; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    valid = (next & 0xC0U) == 0x80;
    point = point << 6U | (next & 0x3FU);
  }
  constexpr std::array<char32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  valid = valid && point >= kSmallest.at(size) && point <= 0x10FFFF && !is_surrogate(point);
  text.remove_prefix(valid ? size : 1);
  return valid ? point : kStrayByte + lead;
}

// Insertions, deletions, changes and swaps of neighbours, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i])) == std::tolower(static_cast<unsigned char>(b[j]));
  };
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& here = cost[i][j];
      here = std::max(i, j);
      if (i == 0 || j == 0) continue;
      here = std::min(
          {cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (same(i - 1, j - 1) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i - 1, j - 2) && same(i - 2, j - 1)) {
        here = std::min(here, cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

}  // namespace

bool contains(const Words& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string join(const Words& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) {
    if (&word != words.data()) text += separator;
    text += word;
  }
  return text;
}

std::string join_some(const Words& words, std::size_t most) {
  if (words.size() <= most) return join(words);
  const Words first(words.begin(), words.begin() + static_cast<std::ptrdiff_t>(most));
  return fmt::format("{} and {} more", join(first), words.size() - most);
}

std::string counted(long long count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string show_bytes(std::uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto size = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; size >= 1024; ++unit) size /= 1024;
  return fmt::format("{:.{}f} {}", size, unit == 0 ? 0 : 1, kUnits.at(unit));
}

std::string shortened(std::string_view text, std::size_t longest) {
  if (text.size() <= longest) return std::string(text);
  while (longest > 0 && (static_cast<unsigned char>(text[longest]) & 0xC0U) == 0x80) --longest;
  return std::string(text.substr(0, longest)) + "...";
}

std::vector<std::string_view> split_after(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, std::min(text.find_first_of(separators), text.size()) + 1));
    text.remove_prefix(parts.back().size());
  }
  return parts;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  if (text.find(from) == std::string::npos) return text;
  std::string result;
  std::size_t done = 0;
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, done)) {
    result.append(text, done, at - done).append(to);
    done = at + from.size();
  }
  return result.append(text, done);
}

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::optional<std::string> nearest(std::string_view word, const Words& known) {
  constexpr std::size_t kLongestWord = 256;
  if (word.size() > kLongestWord) return std::nullopt;
  std::optional<std::string> best;
  std::size_t limit = std::max<std::size_t>(1, word.size() / 3) + 1;
  for (const std::string& candidate : known) {
    if (candidate.size() >= word.size() + limit) continue;
    if (const std::size_t distance = edit_distance(word, candidate); distance < limit) {
      limit = distance;
      best = candidate;
    }
  }
  return best;
}

std::string suggest(std::string_view word, const Words& known) {
  if (const auto best = nearest(word, known)) return fmt::format("did you mean \"{}\"?", *best);
  return known.empty() ? "there are none" : "the choices are " + join_some(known, 24);
}

std::u32string code_points(std::string_view text) {
  std::u32string points;
  while (!text.empty()) points += take_code_point(text);
  return points;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (is_surrogate(take_code_point(text))) return false;
  }
  return true;
}

std::string utf8_of(char32_t point) {
  const unsigned more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  std::string text(1, static_cast<char>((more > 0 ? 0xFF80U >> more : 0) | point >> (6 * more)));
  for (unsigned left = more; left-- > 0;) text += static_cast<char>(0x80U | (point >> (6 * left) & 0x3FU));
  return text;
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view before = text;
    const unsigned point = take_code_point(text);
    const bool reorders = (point >= 0x202A && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
    if (point < 0x20 || (point >= 0x7F && point < 0xA0) || is_surrogate(point)) {
      shown += fmt::format("\\x{:02x}", point & 0xFFU);
    } else if (reorders) {
      shown += fmt::format("\\u{:04x}", point);
    } else {
      shown += before.substr(0, before.size() - text.size());
    }
  }
  return shown;
}

}  // namespace ckptcheck
