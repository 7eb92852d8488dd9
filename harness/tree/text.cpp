#include "harness/tree/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8/unchecked.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>

namespace ckptcheck {
namespace {

constexpr char32_t kStrayByte = 0xDC00;

bool is_surrogate(char32_t point) { return point >= 0xD800 && point <= 0xDFFF; }

// Gives each code point, and its bytes.
template <typename Visit>
void each_code_point(std::string_view text, const Visit& visit) {
  for (auto at = text.begin(); at != text.end();) {
    for (const auto invalid = utf8::find_invalid(at, text.end()); at != invalid;) {
      const auto first = at;
      const char32_t point = utf8::unchecked::next(at);
      visit(point, std::string_view(first, at));
    }
    if (at == text.end()) break;
    visit(kStrayByte + static_cast<unsigned char>(*at), std::string_view(at, at + 1));
    ++at;
  }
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
  return fmt::format("{}", fmt::join(words, separator));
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
  each_code_point(text, [&](char32_t point, std::string_view /*bytes*/) { points += point; });
  return points;
}

bool is_utf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

std::string utf8_of(char32_t point) {
  std::string bytes;
  utf8::unchecked::append(point, std::back_inserter(bytes));  // Python's strings may hold surrogates
  return bytes;
}

std::string printable(std::string_view text) {
  std::string shown;
  each_code_point(text, [&](unsigned point, std::string_view bytes) {
    const bool reorders = (point >= 0x202A && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
    if (point < 0x20 || (point >= 0x7F && point < 0xA0) || is_surrogate(point)) {
      shown += fmt::format("\\x{:02x}", point & 0xFFU);
    } else if (reorders) {
      shown += fmt::format("\\u{:04x}", point);
    } else {
      shown += bytes;
    }
  });
  return shown;
}

}  // namespace ckptcheck
