#include "harness/judge/text_changes.h"

#include <algorithm>
#include <cctype>
#include <span>

namespace ckptcheck {
namespace {

using Tokens = std::vector<std::string_view>;
using Span = std::span<const std::string_view>;

// A date, a time and a number are each one word.
bool is_in_word(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return std::isalnum(byte) != 0 || byte >= 0x80 ||
         std::string_view("_.-+{}").find(letter) != std::string_view::npos;
}

bool is_word(std::string_view token) {
  return std::ranges::any_of(
      token, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter >= 0x80; });
}

std::size_t word_length(std::string_view text) {
  const auto is_digit = [&](std::size_t at) {
    return at < text.size() && std::isdigit(static_cast<unsigned char>(text[at])) != 0;
  };
  if (text.starts_with("{out}")) return std::string_view("{out}").size();
  std::size_t length = 0;
  while (length < text.size() && text[length] != '{' && text[length] != '}' &&
         (is_in_word(text[length]) ||
          (text[length] == ':' && length > 0 && is_digit(length - 1) && is_digit(length + 1))))
    ++length;
  return std::max<std::size_t>(length, 1);
}

Tokens tokens_of(std::string_view text, const Words& whole) {
  Tokens tokens;
  while (!text.empty()) {
    std::size_t length = word_length(text);
    for (const std::string& word : whole) {
      if (word.size() > length && text.starts_with(word) &&
          (word.size() == text.size() || !is_in_word(text[word.size()]) || text[word.size()] == '}'))
        length = word.size();
    }
    tokens.push_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return tokens;
}

// The positions of the tokens that the two have in common, in order.
using Matches = std::vector<std::pair<std::size_t, std::size_t>>;

Matches longest_common(Span a, Span b) {
  constexpr std::size_t kMostCells = 4'000'000;
  Matches matches;
  const bool same_layout =
      a.size() == b.size() && std::equal(a.begin(), a.end(), b.begin(),
                                         [](auto x, auto y) { return x == y || (is_word(x) && is_word(y)); });
  for (std::size_t i = 0; same_layout && i < a.size(); ++i) {
    if (a[i] == b[i]) matches.emplace_back(i, i);
  }
  if (same_layout || a.size() * b.size() > kMostCells) return matches;

  const std::size_t width = b.size() + 1;
  std::vector<std::uint32_t> longest((a.size() + 1) * width);
  const auto at = [&](std::size_t i, std::size_t j) -> std::uint32_t& { return longest[(i * width) + j]; };
  for (std::size_t i = a.size(); i-- > 0;) {
    for (std::size_t j = b.size(); j-- > 0;)
      at(i, j) = a[i] == b[j] ? at(i + 1, j + 1) + 1 : std::max(at(i + 1, j), at(i, j + 1));
  }
  for (std::size_t i = 0, j = 0; i < a.size() && j < b.size();) {
    if (a[i] == b[j]) {
      matches.emplace_back(i++, j++);
    } else {
      ++(at(i + 1, j) >= at(i, j + 1) ? i : j);
    }
  }
  return matches;
}

std::string text_of(Span tokens) {
  return tokens.empty() ? "" : std::string(tokens.front().begin(), tokens.back().end());
}

Words words_among(Span tokens) {
  Words words;
  for (const std::string_view token : tokens) {
    if (is_word(token)) words.emplace_back(token);
  }
  return words;
}

std::string lead_up(Span tokens) {
  constexpr std::size_t kMostTokens = 8;
  const std::string text = text_of(tokens.last(std::min(kMostTokens, tokens.size())));
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

std::vector<TextChange> text_changes(std::string_view actual, std::string_view expected, const Words& whole) {
  const Tokens own = tokens_of(actual, whole);
  const Tokens other = tokens_of(expected, {});
  const std::size_t head =
      std::mismatch(own.begin(), own.end(), other.begin(), other.end()).first - own.begin();
  Span a = Span(own).subspan(head);
  Span b = Span(other).subspan(head);
  const std::size_t tail = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
  a = a.first(a.size() - tail);
  b = b.first(b.size() - tail);

  Matches matches = longest_common(a, b);
  matches.emplace_back(a.size(), b.size());
  std::vector<TextChange> changes;
  std::size_t i = 0;
  std::size_t j = 0;
  for (const auto& [next_i, next_j] : matches) {
    const Span put = a.subspan(i, next_i - i);
    const Span gone = b.subspan(j, next_j - j);
    if (text_of(put) != text_of(gone)) {
      changes.push_back({head + j, head + next_j, words_among(put), words_among(gone), text_of(put),
                         text_of(gone), lead_up(Span(other).first(head + j))});
    }
    i = next_i + 1;
    j = next_j + 1;
  }
  return changes;
}

bool overlaps(const TextChange& change, const std::vector<TextChange>& others) {
  const auto first = std::partition_point(others.begin(), others.end(),
                                          [&](const TextChange& other) { return other.end < change.begin; });
  for (auto other = first; other != others.end() && other->begin <= change.end; ++other) {
    const bool is_an_insertion = change.begin == change.end || other->begin == other->end;
    if (is_an_insertion || (other->begin < change.end && change.begin < other->end)) return true;
  }
  return false;
}

bool is_covered(const TextChange& change, const std::vector<TextChange>& others) {
  const Tokens tokens = tokens_of(change.expected_text, {});
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const std::size_t place = change.begin + at;
    const auto other = std::partition_point(others.begin(), others.end(),
                                            [&](const TextChange& each) { return each.end <= place; });
    if (is_word(tokens[at]) && (other == others.end() || other->begin > place)) return false;
  }
  return overlaps(change, others);
}

Words words_of(std::string_view text, const Words& whole) { return words_among(tokens_of(text, whole)); }

}  // namespace ckptcheck
