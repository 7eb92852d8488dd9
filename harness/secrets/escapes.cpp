#include "harness/secrets/escapes.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

struct Escape {
  std::size_t size;
  std::string meaning;
};

constexpr auto kFixed = std::to_array<std::pair<std::string_view, std::string_view>>({
    {R"(\\)", "\\"},
    {R"(\")", "\""},
    {R"(\')", "'"},
    {R"(\/)", "/"},
    {R"(\n)", "\n"},
    {R"(\r)", "\r"},
    {R"(\t)", "\t"},
    {R"('\'')", "'"},
    {R"('"'"')", "'"},
    {"&amp;", "&"},
    {"&lt;", "<"},
    {"&gt;", ">"},
    {"&quot;", "\""},
    {"&apos;", "'"},
});

// The number that `digits` digits after `prefix` spell.
std::optional<char32_t> number_after(std::string_view text, std::string_view prefix, std::size_t digits,
                                     int base = 16) {
  if (!text.starts_with(prefix) || digits == 0 || digits > text.size() - prefix.size()) return std::nullopt;
  const char* first = text.data() + prefix.size();
  unsigned number = 0;
  const auto [end, error] = std::from_chars(first, first + digits, number, base);
  return error == std::errc() && end == first + digits ? std::optional<char32_t>(number) : std::nullopt;
}

std::optional<Escape> escape_at(std::string_view text) {
  constexpr std::size_t kLongest = 24;
  text = text.substr(0, kLongest);
  for (const auto& [spelling, meaning] : kFixed) {
    if (text.starts_with(spelling)) return Escape{spelling.size(), std::string(meaning)};
  }
  for (const std::string_view prefix : {"%", "\\x"}) {
    if (const auto byte = number_after(text, prefix, 2))
      return Escape{prefix.size() + 2, std::string(1, static_cast<char>(*byte))};
  }
  if (const auto high = number_after(text, "\\u", 4)) {
    const auto low = *high >> 10U == 0x36 ? number_after(text.substr(6), "\\u", 4) : std::nullopt;
    return low ? Escape{12, utf8_of(0x10000 + ((*high & 0x3FFU) << 10U) + (*low & 0x3FFU))}
               : Escape{6, utf8_of(*high)};
  }
  for (const auto& [prefix, base] : {std::pair<std::string_view, int>{"&#x", 16}, {"&#", 10}}) {
    if (!text.starts_with(prefix)) continue;
    const std::size_t end = text.find(';');
    if (const auto point = number_after(text, prefix, end - prefix.size(), base); point && *point <= 0x10FFFF)
      return Escape{end + 1, utf8_of(*point)};
  }
  if (!text.starts_with("\033[")) return std::nullopt;
  const std::size_t end = text.find_first_not_of("0123456789;", 2);
  return end != std::string_view::npos && text[end] == 'm' ? std::optional(Escape{end + 1, ""})
                                                           : std::nullopt;
}

}  // namespace

Unescaped::Unescaped(std::string_view escaped) {
  std::size_t copied = 0;
  for (std::size_t at = 0; at < escaped.size(); ++at) {
    const char letter = escaped[at];
    if (letter != '\\' && letter != '%' && letter != '&' && letter != '\'' && letter != '\033') continue;
    const std::optional<Escape> escape = escape_at(escaped.substr(at));
    if (!escape) continue;
    text_.append(escaped.substr(copied, at - copied)).append(escape->meaning);
    copied = at + escape->size;
    at = copied - 1;
    anchors_.emplace_back(text_.size(), copied);
  }
  if (differs()) text_ += escaped.substr(copied);
}

std::size_t Unescaped::origin(std::size_t offset) const {
  const auto after = std::partition_point(anchors_.begin(), anchors_.end(),
                                          [&](const auto& anchor) { return anchor.first <= offset; });
  return after == anchors_.begin() ? offset : std::prev(after)->second + offset - std::prev(after)->first;
}

}  // namespace ckptcheck
