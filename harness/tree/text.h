#pragma once

#include <cstddef>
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

// The known word that `word` most likely misspells, if one is close enough.
std::optional<std::string> nearest(std::string_view word, const Words& known);

// The end of a message about an unknown word: its nearest known word, or else the choices.
std::string suggest(std::string_view word, const Words& known);

// Decodes UTF-8. A byte that is not part of a valid sequence becomes U+DC00 plus that byte, as in Python.
std::u32string code_points(std::string_view text);
bool is_utf8(std::string_view text);

// Escapes control characters and invalid bytes, so that a user's text cannot drive the terminal.
std::string printable(std::string_view text);

}  // namespace ckptcheck
