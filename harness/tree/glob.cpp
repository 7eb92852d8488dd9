#include "harness/tree/glob.h"

#include <algorithm>

namespace ckptcheck {
namespace {

using Points = std::u32string_view;

bool in_class(Points members, char32_t point) {
  for (std::size_t i = 0; i < members.size(); ++i) {
    const char32_t low = members[i];
    if (i + 2 < members.size() && members[i + 1] == U'-') i += 2;
    if (low <= point && point <= members[i]) return true;
  }
  return false;
}

// The length of the glob's first item if it accepts `point`, else 0.
std::size_t accept(Points glob, char32_t point) {
  if (glob.front() == U'[') {
    const bool negated = glob.substr(1).starts_with(U'!');
    const std::size_t first = negated ? 2 : 1;
    // A bracket that comes first is a member, and a class that never closes is a literal bracket.
    const std::size_t close = glob.find(U']', first + 1);
    if (close != Points::npos)
      return in_class(glob.substr(first, close - first), point) != negated ? close + 1 : 0;
  }
  return glob.front() == U'?' || glob.front() == point ? 1 : 0;
}

}  // namespace

bool glob_matches(std::string_view glob, std::string_view text) {
  const std::u32string pattern = code_points(glob);
  const std::u32string points = code_points(text);
  std::size_t at = 0;
  std::size_t read = 0;
  // Only the last star ever needs to take more text, which bounds the work by the product of the lengths.
  std::size_t after_star = Points::npos;
  std::size_t star_end = 0;
  while (read < points.size()) {
    if (at < pattern.size() && pattern[at] == U'*') {
      after_star = ++at;
      star_end = read;
    } else if (const std::size_t size =
                   at < pattern.size() ? accept(Points(pattern).substr(at), points[read]) : 0) {
      at += size;
      ++read;
    } else if (after_star != Points::npos) {
      at = after_star;
      read = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of(U'*', at) == Points::npos;
}

bool any_glob_matches(const Words& globs, std::string_view text) {
  return std::any_of(globs.begin(), globs.end(),
                     [&](const std::string& glob) { return glob_matches(glob, text); });
}

std::string glob_for(std::string_view text) {
  std::string glob;
  for (const char letter : text)
    glob +=
        letter == '*' || letter == '?' || letter == '[' ? std::string{'[', letter, ']'} : std::string{letter};
  return glob;
}

}  // namespace ckptcheck
