#pragma once

#include <memory>
#include <string_view>

#include "harness/tree/node.h"

namespace re2 {
class RE2;
}

namespace ckptcheck {

// A regular expression (RE2's syntax) that is searched for anywhere in a key unless it is anchored. A lone
// `*` between two dots stands for any index.
class Pattern {
 public:
  explicit Pattern(const Node& text);

  bool found_in(std::string_view key) const;

 private:
  std::shared_ptr<const re2::RE2> expression_;
};

}  // namespace ckptcheck
