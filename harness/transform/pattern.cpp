#include "harness/transform/pattern.h"

#include <re2/re2.h>

#include <cctype>

namespace ckptcheck {
namespace {

constexpr std::string_view kIndex = "(?P<index>[0-9]+)";
constexpr std::string_view kSpecial = "\\.^$|?*+()[]{}";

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
      // A bare dot is a wildcard at the start of a group, after a literal dot, or before an escaped one.
      const bool opens =
          !expression.empty() && std::string_view("(^|.:").find(expression.back()) != std::string_view::npos;
      const bool is_wildcard = text.front() == '.' && !after_index && (opens || beyond.starts_with('\\'));
      const bool before_index = !is_wildcard && rest.starts_with('*') && take_dot(beyond);
      if (before_index || after_index) {
        expression += before_index ? "\\." + std::string(kIndex) : "\\.";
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

std::size_t item_size(std::string_view text) {
  return text.starts_with(kIndex) ? kIndex.size() : text.front() == '\\' && text.size() > 1 ? 2 : 1;
}

bool is_reference(std::string_view item) { return item.size() == 2 && item[1] >= '1' && item[1] <= '9'; }

// RE2 wants each named group to have a name of its own, and has no references.
std::string for_library(std::string_view text, bool is_target) {
  std::string expression;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, item_size(text));
    expression += item == kIndex                    ? fmt::format("(?P<_index{}>[0-9]+)", text.size())
                  : is_target && is_reference(item) ? "(?:.*)"
                                                    : std::string(item);
    text.remove_prefix(item.size());
  }
  return expression;
}

// From an opening parenthesis to its closing one.
std::size_t group_size(std::string_view text) {
  std::size_t size = 0;
  for (int depth = 0; size < text.size() && (size == 0 || depth > 0); size += item_size(text.substr(size))) {
    if (!text.substr(size).starts_with(kIndex)) depth += text[size] == '(' ? 1 : text[size] == ')' ? -1 : 0;
  }
  return size;
}

bool is_index_group(const RE2& expression, int group) {
  const auto name = expression.CapturingGroupNames().find(group);
  return name != expression.CapturingGroupNames().end() && name->second.starts_with("_index");
}

}  // namespace

Pattern::Pattern(const Node& text, bool is_target) : text_(expand_indices(text.text())) {
  if (text_.empty() && !is_target) text.fail("an empty pattern would match every key");
  expression_ = std::make_shared<RE2>(for_library(text_, is_target), RE2::Quiet);
  if (!expression_->ok()) text.fail("not a valid regular expression: " + expression_->error());
}

bool Pattern::found_in(std::string_view key) const {
  return RE2::PartialMatch({key.data(), key.size()}, *expression_);
}

std::optional<Match> Pattern::match(std::string_view key) const {
  std::vector<re2::StringPiece> found(1 + expression_->NumberOfCapturingGroups());
  if (!expression_->Match({key.data(), key.size()}, 0, key.size(), RE2::UNANCHORED, found.data(),
                          static_cast<int>(found.size())))
    return std::nullopt;
  const std::size_t begin = found[0].data() - key.data();
  Match match{std::string(key.substr(0, begin)), std::string(key.substr(begin + found[0].size()))};
  for (int group = 1; group < std::ssize(found); ++group)
    (is_index_group(*expression_, group) ? match.indices : match.groups)
        .emplace_back(found[group].begin(), found[group].end());
  return match;
}

std::size_t Pattern::index_count() const {
  std::size_t count = 0;
  for (int group = 1; group <= expression_->NumberOfCapturingGroups(); ++group)
    count += is_index_group(*expression_, group) ? 1 : 0;
  return count;
}

std::string Pattern::written_over(const Match& match) const {
  const auto take = [](const Words& from, std::size_t index, std::string_view what) {
    if (index >= from.size()) throw Error("it has more {} than the source", what);
    return from[index];
  };
  std::string key = match.before;
  std::size_t groups = 0, indices = 0;
  for (std::string_view rest = std::string_view(text_).substr(text_.starts_with('^') ? 1 : 0);
       !rest.empty() && rest != "$";) {
    const bool is_group = rest.front() == '(' && !rest.starts_with(kIndex);
    const std::string_view item = rest.substr(0, is_group ? group_size(rest) : item_size(rest));
    rest.remove_prefix(item.size());
    if (item == kIndex) {
      key += take(match.indices, indices++, "`*`");
    } else if (is_group && !item.starts_with("(?:")) {
      key += take(match.groups, groups++, "groups");
    } else if (is_reference(item)) {
      key += take(match.groups, item[1] - '1', "groups");
    } else if (item.size() == 1 ? item == "." || kSpecial.find(item) == std::string_view::npos
                                : !is_group && std::isalnum(static_cast<unsigned char>(item[1])) == 0) {
      key += item.back();
    } else {
      throw Error("`{}` stands for more than one string; write the name, with \\1 for a group of the source",
                  item);
    }
  }
  return key + match.after;
}

std::string Pattern::escaped(std::string_view text) {
  std::string pattern;
  for (const char letter : text)
    pattern.append(kSpecial.find(letter) != std::string_view::npos ? "\\" : "") += letter;
  return pattern;
}

}  // namespace ckptcheck
