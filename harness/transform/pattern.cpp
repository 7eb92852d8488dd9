#include "harness/transform/pattern.h"

#include <re2/re2.h>

namespace ckptcheck {
namespace {

// The dots around an index are literal, whether or not they were written with a backslash.
std::string expand_indices(std::string_view text) {
  const auto take_dot = [](std::string_view& rest) {
    const std::size_t size = rest.starts_with("\\.") ? 2 : rest.starts_with('.') ? 1 : 0;
    rest.remove_prefix(size);
    return size > 0;
  };
  std::string expression;
  bool after_index = false;
  bool in_class = false;
  while (!text.empty()) {
    if (std::string_view rest = text; !in_class && take_dot(rest)) {
      std::string_view beyond = rest.substr(rest.empty() ? 0 : 1);
      const bool before_index = rest.starts_with('*') && take_dot(beyond);
      if (before_index || after_index) {
        expression += before_index ? "\\.[0-9]+" : "\\.";
        text = rest.substr(before_index ? 1 : 0);
        after_index = before_index;
        continue;
      }
    }
    if (text.front() == '[' || text.front() == ']') in_class = text.front() == '[';
    const std::string_view item = text.substr(0, text.front() == '\\' ? 2 : 1);
    expression += item;
    text.remove_prefix(item.size());
  }
  return expression;
}

}  // namespace

Pattern::Pattern(const Node& text) {
  if (text.text().empty()) text.fail("an empty pattern would match every key");
  expression_ = std::make_shared<RE2>(expand_indices(text.text()), RE2::Quiet);
  if (!expression_->ok()) text.fail("not a valid regular expression: " + expression_->error());
}

bool Pattern::found_in(std::string_view key) const {
  return RE2::PartialMatch({key.data(), key.size()}, *expression_);
}

}  // namespace ckptcheck
