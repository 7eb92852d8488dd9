#include "harness/launch/command.h"

#include <algorithm>
#include <cctype>
#include <functional>

namespace ckptcheck {
namespace {

bool is_name_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

// The name in the `{name}` that `text` starts with, or nothing.
std::string_view leading_placeholder(std::string_view text) {
  if (text.size() < 3 || text.front() != '{' || std::isdigit(static_cast<unsigned char>(text[1])) != 0)
    return {};
  const auto* const end = std::find_if_not(text.begin() + 1, text.end(), is_name_letter);
  return end != text.end() && *end == '}' ? std::string_view(text.begin() + 1, end) : std::string_view();
}

std::string rewrite(std::string_view text, const std::function<std::string(std::string_view)>& value_of) {
  std::string result;
  while (!text.empty()) {
    const std::string_view escaped = text.front() == '{' ? leading_placeholder(text.substr(1)) : "";
    if (!escaped.empty() && text.substr(escaped.size() + 3).starts_with('}')) {
      result += text.substr(1, escaped.size() + 2);
      text.remove_prefix(escaped.size() + 4);
    } else if (const std::string_view name = leading_placeholder(text); !name.empty()) {
      result += value_of(name);
      text.remove_prefix(name.size() + 2);
    } else {
      result += text.front();
      text.remove_prefix(1);
    }
  }
  return result;
}

std::string shell_word(const std::string& word) {
  const auto is_safe = [](char letter) {
    return is_name_letter(letter) || std::string_view("@%+=:,./-").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_safe)) return word;
  // Inside $'...' the escapes that printable() writes mean the bytes that they stand for.
  const bool needs_escapes = printable(word) != word;
  std::string quoted = needs_escapes ? "$'" : "'";
  for (const char letter : word) {
    const auto byte = static_cast<unsigned char>(letter);
    if (needs_escapes && (byte < 0x20 || byte >= 0x7F || letter == '\\' || letter == '\'')) {
      quoted += fmt::format("\\x{:02x}", byte);
    } else {
      quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    }
  }
  return quoted + "'";
}

}  // namespace

Words split_words(const Node& command) {
  const std::string text = command.text();
  Words words;
  bool in_word = false;
  char quote = 0;
  const auto word = [&]() -> std::string& {
    if (!in_word) words.emplace_back();
    in_word = true;
    return words.back();
  };
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    const char next = text[i + 1];
    if (letter == '\0') command.fail("a command cannot hold a NUL character");
    if (letter == '\\' && next != '\0' && (quote == 0 || (quote == '"' && (next == '"' || next == '\\')))) {
      if (next != '\n' && next != '\r') word() += next;
      ++i;
    } else if (quote != 0) {
      letter == quote ? void(quote = 0) : word().push_back(letter);
    } else if (letter == '"' || letter == '\'') {
      quote = letter;
      word();
    } else if (std::isspace(static_cast<unsigned char>(letter)) != 0) {
      in_word = false;
    } else if (std::string_view("|&;<>`$").find(letter) != std::string_view::npos) {
      command.fail(
          fmt::format("commands run without a shell, so `{}` would do nothing; quote it to pass it on, or "
                      "put the command in a script",
                      letter));
    } else {
      word() += letter;
    }
  }
  if (quote != 0) command.fail(fmt::format("the quote {} is never closed", quote));
  return words;
}

Words placeholders_in(std::string_view text) {
  Words names;
  rewrite(text, [&](std::string_view name) { return names.emplace_back(name); });
  return names;
}

std::string fill(std::string_view text, const Placeholders& values) {
  return rewrite(text, [&](std::string_view name) {
    const auto value = values.find(name);
    return value != values.end() ? value->second : fmt::format("{{{}}}", name);
  });
}

std::string with_braces_doubled(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view name = leading_placeholder(text);
    result += name.empty() ? std::string(1, text.front()) : fmt::format("{{{{{}}}}}", name);
    text.remove_prefix(name.empty() ? 1 : name.size() + 2);
  }
  return result;
}

std::string shell_line(const Words& words) {
  Words quoted;
  for (const std::string& word : words) quoted.push_back(shell_word(word));
  return join(quoted, " ");
}

}  // namespace ckptcheck
