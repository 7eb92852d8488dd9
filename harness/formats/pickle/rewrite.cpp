#include "harness/formats/pickle/rewrite.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "harness/formats/pickle/length.h"
#include "harness/tree/error.h"

namespace ckptcheck::pickle {
namespace {

constexpr std::uint8_t kProtocol = 0x80, kMemoize = 0x94, kFrame = 0x95;

struct Token {
  Instruction at;
  std::optional<std::string> text;     // of a string, or of the string that it fetches from the memo
  std::optional<std::size_t> literal;  // the token that it fetches
  std::optional<std::string> replacement;

  bool is_any_of(std::string_view codes) const {
    return codes.find(static_cast<char>(at.code)) != std::string_view::npos;
  }
  bool is_put() const { return is_any_of("qr\x94"); }
};
using Tokens = std::vector<Token>;

Tokens read_tokens(std::string_view bytes, Cursor& in) {
  Tokens tokens;
  std::map<std::uint32_t, std::size_t> memo;
  while (tokens.empty() || tokens.back().at.code != '.') {
    Token token{pass_instruction(in)};
    const std::string_view operand = bytes.substr(token.at.operand, token.at.end - token.at.operand);
    std::uint32_t index = 0;
    std::memcpy(&index, operand.data(), std::min(operand.size(), sizeof index));
    if (token.is_any_of("X\x8c\x8d")) token.text = operand;
    if (token.is_put() && !tokens.empty())
      memo[token.at.code == kMemoize ? static_cast<std::uint32_t>(memo.size()) : index] = tokens.size() - 1;
    if (token.is_any_of("hj") && memo.contains(index)) {
      token.literal = memo.at(index);
      token.text = tokens[*token.literal].text;
    }
    // Frames are optional, and their sizes would no longer hold.
    if (token.at.code != kFrame) tokens.push_back(std::move(token));
  }
  return tokens;
}

// Up to Python 3.12, a path is pickled as a call on its parts. An empty part adds nothing to a path, so the
// whole edited path can stand in the place of the first.
void edit_path(Tokens& tokens, std::size_t root, const StringEdit& edit) {
  fs::path path;
  std::size_t end = root;
  for (; tokens[end].text || tokens[end].is_put(); ++end) {
    if (tokens[end].text) path /= *tokens[end].text;
  }
  const bool is_a_call =
      tokens[end].is_any_of("t\x86\x87") && tokens[end + (tokens[end + 1].is_put() ? 2 : 1)].at.code == 'R';
  std::string edited = is_a_call ? edit(path) : path.string();
  if (edited == path.native()) return;
  for (std::size_t part = root; part < end; ++part) {
    if (tokens[part].text) tokens[part].replacement = std::exchange(edited, "");
  }
}

// False if no string changes.
bool edit_strings(Tokens& tokens, const StringEdit& edit) {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    Token& token = tokens[i];
    if (token.text == "/") edit_path(tokens, i, edit);
    if (!token.text || token.replacement) continue;
    std::string edited = edit(*token.text);
    if (token.literal ? tokens[*token.literal].replacement.has_value() : edited != *token.text)
      token.replacement = std::move(edited);
  }
  return std::ranges::any_of(tokens, [](const Token& each) { return each.replacement.has_value(); });
}

std::string bytes_of(const Tokens& tokens, std::string_view original) {
  std::string bytes;
  for (const Token& token : tokens) {
    bytes += token.replacement ? "X" + little_endian(token.replacement->size(), 4) + *token.replacement
                               : original.substr(token.at.begin, token.at.end - token.at.begin);
  }
  return bytes;
}

}  // namespace

std::string with_strings_edited(std::string_view bytes, const StringEdit& edit) {
  Cursor in(Region::of_text("the pickle", bytes), 0, "a pickle");
  std::string result;
  std::uint64_t done = 0;
  for (; done < bytes.size() && static_cast<std::uint8_t>(bytes[done]) == kProtocol; done = in.position()) {
    Tokens tokens;
    try {
      tokens = read_tokens(bytes, in);
    } catch (const Error&) {
      break;  // the storages of a legacy torch file may start with the same byte
    }
    result += edit_strings(tokens, edit) ? bytes_of(tokens, bytes) : bytes.substr(done, in.position() - done);
  }
  return result.append(bytes.substr(done));
}

}  // namespace ckptcheck::pickle
