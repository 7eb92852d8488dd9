#include "harness/secrets/sources.h"

#include <re2/re2.h>
#include <unistd.h>

#include "harness/secrets/forms.h"
#include "harness/secrets/names.h"
#include "harness/tree/error.h"

namespace ckptcheck {
namespace {

void learn_forms(std::string_view text, Context context, Secrets& secrets) {
  for (const std::string_view part : credentials_by_form(text, context)) secrets.add(part);
}

void learn_named(std::string_view name, std::string_view value, Secrets& secrets) {
  if (is_credential(name, value)) secrets.add(value);
}

std::string_view unquoted(std::string_view text) {
  const bool is_quoted = text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0];
  return is_quoted ? text.substr(1, text.size() - 2) : text;
}

// Unlike a trainer file's command, a script may hold anything, so its operators only end a word.
Words shell_words(std::string_view script) {
  Words words(1);
  char quote = 0;
  for (std::size_t i = 0; i < script.size(); ++i) {
    const char letter = script[i];
    if (letter == '\\' && quote != '\'' && i + 1 < script.size()) {
      if (script[++i] != '\n') words.back() += script[i];
    } else if (letter == quote || (quote == 0 && (letter == '"' || letter == '\''))) {
      quote = quote == 0 ? letter : '\0';
    } else if (quote != 0 || std::string_view(" \t\r\n;|&<>").find(letter) == std::string_view::npos) {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

// A word that takes the next one as its value: a flag, or a dotted key in capitals, as YACS has them.
bool takes_a_value(const std::string& word) {
  static const RE2 kOption(R"(--?[\w.-]+|[A-Z_]+(\.[A-Z_]+)+)");
  return RE2::FullMatch(word, kOption);
}

void learn_words(const Words& words, int depth, Secrets& secrets) {
  constexpr int kDeepestScript = 4;
  static const RE2 kScriptFlag("-[a-z]*c");
  static const RE2 kAssignment(R"(([+~]*[\w./@-]+)=)");
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const std::string previous = i > 0 ? words[i - 1] : "";
    const bool is_flag = word.starts_with("--") || (word.starts_with('-') && word.size() == 2);
    if (takes_a_value(previous) && !is_flag) learn_named(previous, word, secrets);
    // `--env=HF_TOKEN=V` assigns twice.
    re2::StringPiece rest = word;
    for (std::string name; !RE2::FullMatch(previous, kScriptFlag) && RE2::Consume(&rest, kAssignment, &name);)
      learn_named(name, unquoted({rest.data(), rest.size()}), secrets);
    const bool has_words = word.find_first_of(" \t\n") != std::string::npos;
    learn_forms(word, has_words ? Context::kProse : Context::kCommand, secrets);
    if (has_words && depth < kDeepestScript) learn_words(shell_words(word), depth + 1, secrets);
  }
}

// Whether the key holds a secret of its own.
bool learn_key(std::string_view key, const Value& value, Secrets& secrets) {
  constexpr std::size_t kShortestForm = 10;
  constexpr std::size_t kLongestCommand = 16384;
  // Shorter numbers are a vocabulary's, which has entries such as "password".
  constexpr std::int64_t kSmallestSecret = 10'000'000;
  if (const auto* number = value.as<std::int64_t>()) {
    const bool is_secret = *number >= kSmallestSecret && naming_of(key) == Naming::kCredential;
    if (is_secret) secrets.add(value.show());
    return is_secret;
  }
  const auto* text = value.as<std::string>();
  if (text == nullptr) return false;
  const bool is_secret = is_credential(key, *text);
  if (is_secret) secrets.add(*text);
  if (text->size() < kShortestForm) return is_secret;
  learn_forms(*text, Context::kProse, secrets);
  // A saved command, or one of Hydra's overrides.
  static const RE2 kCommand(R"(^[+~]*[\w.]+=\S+$|(^| )--\w)");
  if (text->size() <= kLongestCommand && RE2::PartialMatch(*text, kCommand))
    learn_words(shell_words(*text), 0, secrets);
  return is_secret;
}

// A saved `sys.argv` has a flag and its value as two items, and so has a pair of a variable and its value.
// This is the name before an item, if any.
const std::string* flag_before(const Tree& tree, const std::string& key) {
  constexpr std::size_t kMostDigits = 3;
  const std::size_t start = key.rfind('/') + 1;
  const std::string_view index = std::string_view(key).substr(start);
  if (!is_digits(index) || index.size() > kMostDigits) return nullptr;
  const auto item = tree.find(key.substr(0, start) + std::to_string(std::stoi(std::string(index)) - 1));
  const Value* value = item != tree.end() ? std::get_if<Value>(&item->second) : nullptr;
  const std::string* word = value != nullptr ? value->as<std::string>() : nullptr;
  static const RE2 kVariable("[A-Z]+(_[A-Z]+)+");
  const bool names =
      word != nullptr && (word->starts_with("--") || (index == "1" && RE2::FullMatch(*word, kVariable)));
  return names ? word : nullptr;
}

// Learns from each scalar, and gives the keys that are named like what they hold.
std::set<std::string> learn_scalars(const Tree& tree, Secrets& secrets) {
  std::set<std::string> keys;
  for (const auto& [key, leaf] : tree) {
    const auto* value = std::get_if<Value>(&leaf);
    if (value == nullptr) continue;
    const auto* text = value->as<std::string>();
    const std::string* flag = text != nullptr && !text->starts_with("--") ? flag_before(tree, key) : nullptr;
    if (learn_key(flag != nullptr ? *flag : key, *value, secrets)) keys.insert(key);
  }
  return keys;
}

Tree tree_of_metadata(const Value::Table& metadata) {
  Tree tree;
  for (const auto& [key, value] : metadata) {
    // A list in a header is a vocabulary, and may have a million items.
    if (value.as<Value::List>() == nullptr) add_distinct_values(tree, key, value);
  }
  return tree;
}

// Empty for a tensor of numbers, or for bytes that are too many to be settings.
std::string text_in(const Leaf& leaf) {
  constexpr std::uint64_t kLargestSettings = std::uint64_t{256} << 10U;
  if (const auto* value = std::get_if<Value>(&leaf))
    return value->as<std::string>() != nullptr ? *value->as<std::string>() : "";
  const auto& tensor = std::get<Tensor>(leaf);
  if (!tensor.opaque || tensor.byte_size() == 0 || tensor.byte_size() > kLargestSettings) return "";
  std::vector<std::byte> buffer;
  const auto bytes = tensor.read_elements(0, tensor.elements(), buffer);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

void learn_variable(std::string_view name, std::string_view value, Secrets& secrets) {
  learn_named(name, unquoted(value), secrets);
  // Unlike a setting, a variable is seldom the key of a table.
  const bool is_a_path = value.find_first_of("./") != std::string_view::npos;
  if ((name.ends_with("_KEY") || name.ends_with("_PASS")) && !is_a_path &&
      naming_of(name) != Naming::kOrdinary)
    secrets.add(value);
  learn_forms(value, Context::kProse, secrets);
  if (value.starts_with('-')) learn_words(shell_words(value), 0, secrets);
}

void learn_inherited_variables(Secrets& secrets) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (const std::size_t sign = variable.find('='); sign != std::string_view::npos)
      learn_variable(variable.substr(0, sign), variable.substr(sign + 1), secrets);
  }
}

void learn_text(std::string_view text, Secrets& secrets) {
  constexpr std::size_t kShortest = 8;
  for (const std::string_view part : credentials_by_form(text)) {
    if (part.size() >= kShortest && looks_generated(part)) secrets.add(part);
  }
}

void learn_dotenv(std::string_view text, Secrets& secrets) {
  static const RE2 kLine(R"re((?m)^\W*(?:export +)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(\S*)))re");
  re2::StringPiece rest(text.data(), text.size());
  for (std::string name, first, second, third;
       RE2::FindAndConsume(&rest, kLine, &name, &first, &second, &third);)
    learn_variable(name, first.append(second).append(third), secrets);
}

void learn_command(const Words& words, Secrets& secrets) { learn_words(words, 0, secrets); }

void learn_keys(const Tree& tree, const Value::Table& metadata, Secrets& secrets) {
  learn_scalars(tree, secrets);
  learn_scalars(tree_of_metadata(metadata), secrets);
}

Words keys_with_credentials(const Tree& tree, const Value::Table& metadata, Secrets& secrets) {
  const Tree header = tree_of_metadata(metadata);
  std::set<std::string> keys;
  for (const Tree* part : {&tree, &header}) {
    keys.merge(learn_scalars(*part, secrets));
    for (const auto& [key, leaf] : *part) {
      try {
        const std::string text = text_in(leaf);
        if (text.empty()) continue;
        const bool is_bytes = std::holds_alternative<Tensor>(leaf);
        if (is_bytes) learn_text(text, secrets);
        if (secrets.masked_text(text) != text || (is_bytes && is_utf8(text) && is_credential(key, text)))
          keys.insert(key);
      } catch (const Error&) {
        continue;  // that bytes are damaged is for a verification to say
      }
    }
  }
  return {keys.begin(), keys.end()};
}

}  // namespace ckptcheck
