#include "harness/formats/pickle/literal.h"

#include <fmt/core.h>

#include <boost/multiprecision/cpp_int.hpp>
#include <charconv>
#include <climits>

#include "harness/tree/text.h"

namespace ckptcheck::pickle {
namespace {

template <typename T, typename... Base>
std::optional<T> whole_text_as(std::string_view text, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::optional<unsigned> take_hex(std::string_view& text, std::size_t digits) {
  if (text.size() < digits) return std::nullopt;
  const auto number = whole_text_as<unsigned>(text.substr(0, digits), 16);
  text.remove_prefix(digits);
  return number;
}

}  // namespace

std::optional<Value> binary_integer(std::string_view bytes) {
  using boost::multiprecision::cpp_int;
  if (bytes.size() > kLongestInteger) return std::nullopt;
  if (bytes.empty()) return Value(std::int64_t{0});
  const auto* first = reinterpret_cast<const unsigned char*>(bytes.data());
  cpp_int number;
  import_bits(number, first, first + bytes.size(), CHAR_BIT, /*msv_first=*/false);
  if (static_cast<signed char>(bytes.back()) < 0) {
    cpp_int modulus;
    number -= bit_set(modulus, CHAR_BIT * bytes.size());
  }
  return decimal_integer(number.str());
}

std::optional<Value> decimal_integer(std::string_view line) {
  if (line == "00" || line == "01") return line == "01";
  if (line.ends_with('L')) line.remove_suffix(1);
  if (!is_digits(line.substr(line.starts_with('-') ? 1 : 0))) return std::nullopt;
  const auto whole = whole_text_as<std::int64_t>(line);
  return whole ? Value(*whole) : Value(BigInteger{std::string(line)});
}

std::optional<Value> decimal_float(std::string_view line) {
  const auto number = whole_text_as<double>(line);
  return number ? std::optional<Value>(*number) : std::nullopt;
}

std::optional<std::string> quoted_bytes(std::string_view line) {
  if (line.size() < 2 || line.front() != line.back() || (line.front() != '\'' && line.front() != '"'))
    return std::nullopt;
  std::string bytes;
  for (line = line.substr(1, line.size() - 2); !line.empty();) {
    const bool escaped = line.size() > 1 && line[0] == '\\';
    const char letter = line[escaped ? 1 : 0];
    line.remove_prefix(escaped ? 2 : 1);
    if (escaped && letter == 'x') {
      const auto byte = take_hex(line, 2);
      if (!byte) return std::nullopt;
      bytes += static_cast<char>(*byte);
    } else {
      bytes += !escaped        ? letter
               : letter == 'n' ? '\n'
               : letter == 'r' ? '\r'
               : letter == 't' ? '\t'
                               : letter;
    }
  }
  return bytes;
}

std::optional<std::string> escaped_string(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    const std::size_t digits = line.starts_with("\\u") ? 4 : line.starts_with("\\U") ? 8 : 0;
    std::optional<unsigned> point = static_cast<unsigned char>(line.front());
    line.remove_prefix(digits > 0 ? 2 : 1);
    if (digits > 0) point = take_hex(line, digits);
    if (!point) return std::nullopt;
    text += utf8_of(*point);
  }
  return text;
}

std::string show_as_bytes(std::string_view bytes) {
  std::string text = "b'";
  for (const char letter : bytes) {
    const bool plain = letter >= ' ' && letter <= '~' && letter != '\\' && letter != '\'';
    text += plain ? std::string(1, letter) : fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
  }
  return text + "'";
}

}  // namespace ckptcheck::pickle
