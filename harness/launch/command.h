#pragma once

#include <map>
#include <string>
#include <string_view>

#include "harness/tree/node.h"

namespace ckptcheck {

// Splits a command as a shell would, honouring quotes and backslashes, but expands nothing. What only a shell
// can do, such as a pipe or a redirection, is an error.
Words split_words(const Node& command);

// The names of the `{name}` placeholders in a text. `{{name}}` is the literal text `{name}`.
Words placeholders_in(std::string_view text);

// Fills in one pass, so a value that looks like a placeholder stays as it is. Other names are left alone.
using Placeholders = std::map<std::string, std::string, std::less<>>;
std::string fill(std::string_view text, const Placeholders& values);

// The text that `fill` turns into this one, whatever the values.
std::string with_braces_doubled(std::string_view text);

// A line that a shell splits into these words again.
std::string shell_line(const Words& words);

}  // namespace ckptcheck
