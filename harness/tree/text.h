#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckptcheck {

using Words = std::vector<std::string>;

bool contains(const Words& words, std::string_view word);

std::string join(const Words& words, std::string_view separator = ", ");

// "a, b, c and 4 more".
std::string join_some(const Words& words, std::size_t most = 3);

// "1 step", "2 steps".
std::string counted(long long count, std::string_view noun);

// "512 B", "1.5 MiB".
std::string show_bytes(std::uint64_t bytes);

// At most `longest` bytes of a text, and "..." if there was more. No character is cut in two.
std::string shortened(std::string_view text, std::size_t longest);

// Cuts after each of the separators: "a.b/c" gives "a.", "b/" and "c".
std::vector<std::string_view> split_after(std::string_view text, std::string_view separators);

// With `to` in the place of each `from`, which must not be empty.
std::string replaced(std::string text, std::string_view from, std::string_view to);

bool is_digits(std::string_view text);  // false if it is empty

// The known word that `word` most likely misspells, if one is close enough.
std::optional<std::string> nearest(std::string_view word, const Words& known);

// The end of a message about an unknown word: its nearest known word, or else the choices.
std::string suggest(std::string_view word, const Words& known);

// Decodes UTF-8. A byte that is not part of a valid sequence becomes U+DC00 plus that byte, as in Python.
std::u32string code_points(std::string_view text);
bool is_utf8(std::string_view text);
std::string utf8_of(char32_t point);

// Escapes control characters and invalid bytes, so that a user's text cannot drive the terminal.
std::string printable(std::string_view text);

}  // namespace ckptcheck
