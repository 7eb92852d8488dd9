#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "harness/tree/value.h"

// How a pickle spells numbers and strings. Each gives nothing if the spelling is not valid.
namespace ckptcheck::pickle {

inline constexpr std::size_t kLongestInteger = 4096;  // bytes; the conversion takes quadratic time

std::optional<Value> binary_integer(std::string_view bytes);  // two's complement, the lowest byte first
std::optional<Value> decimal_integer(std::string_view line);
std::optional<Value> decimal_float(std::string_view line);

std::optional<std::string> quoted_bytes(std::string_view line);    // as Python 2 writes a str
std::optional<std::string> escaped_string(std::string_view line);  // Latin-1 with \u escapes, to UTF-8

// b'...', as Python shows bytes.
std::string show_as_bytes(std::string_view bytes);

}  // namespace ckptcheck::pickle
