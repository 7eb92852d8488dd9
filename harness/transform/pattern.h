#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "harness/tree/node.h"

namespace re2 {
class RE2;
}

namespace ckptcheck {

// What a pattern found in a key, and the rest of that key.
struct Match {
  std::string before, after;
  Words groups;   // in parentheses
  Words indices;  // for each `*`

  auto operator<=>(const Match&) const = default;
};

// A regular expression (RE2's syntax) that is searched for anywhere in a key unless it is anchored. A lone
// `*` between two dots stands for any index.
class Pattern {
 public:
  // A target may be empty, and may refer to its source's groups as \1 to \9.
  explicit Pattern(const Node& text, bool is_target = false);

  bool found_in(std::string_view key) const;
  std::optional<Match> match(std::string_view key) const;
  std::size_t index_count() const;

  // The key with this pattern written in place of the match: each `*` and each group takes the match's.
  // Throws an Error if the pattern stands for more than one name, or needs what the match lacks.
  std::string written_over(const Match& match) const;

  // A pattern for exactly this string.
  static std::string escaped(std::string_view text);

 private:
  std::string text_;  // with the indices expanded
  std::shared_ptr<const re2::RE2> expression_;
};

}  // namespace ckptcheck
