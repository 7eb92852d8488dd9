#include "harness/formats/toml.h"

#include <toml++/toml.h>

#include <algorithm>

#include "harness/formats/disk.h"
#include "harness/formats/text_errors.h"

namespace ckptcheck {
namespace {

constexpr std::uint64_t kLargestFile = std::uint64_t{32} << 20U;
constexpr std::size_t kDeepestNesting = 64;
constexpr std::size_t kMostValues = 2'000'000;
constexpr std::size_t kMostTables = 200'000;

// The library bounds none of these. It recurses once for each part of a dotted key, and searches a list of
// the tables that headers and dotted keys have made.
class Survey {
 public:
  Survey(std::string_view text, const Place& start) : text_(text), start_(start) {}

  void enforce_limits() {
    for (; at_ < text_.size(); ++at_) {
      const char letter = text_[at_];
      if (letter == '#') at_ = std::min(text_.find('\n', at_), text_.size()) - 1;
      if (letter == '"' || letter == '\'') skip_string(letter);
      if (letter == '.') ++dots_;
      if (std::string_view("=,[]{}\n").find(letter) != std::string_view::npos) end_word(letter);
      if (depth_ + dots_ > kDeepestNesting) refuse("nests more than {} levels deep", kDeepestNesting);
      if (values_ > kMostValues) refuse("has more than {} values", kMostValues);
      if (tables_ > kMostTables) refuse("has more than {} headers and dots in keys", kMostTables);
    }
  }

 private:
  [[noreturn]] void refuse(fmt::format_string<std::size_t&> cause, std::size_t limit) const {
    fail_in_text(text_, at_, start_, "the TOML " + fmt::format(cause, limit));
  }

  void skip_string(char quote) {
    const std::string three(3, quote);
    const bool is_long = text_.substr(at_).starts_with(three);
    const std::string_view end = std::string_view(three).substr(is_long ? 0 : 2);
    for (at_ += end.size(); at_ < text_.size() && !text_.substr(at_).starts_with(end); ++at_) {
      if (quote == '"' && text_[at_] == '\\') ++at_;
    }
    // A multi-line string may end in quotes of its own.
    if (is_long) at_ = std::min(text_.find_first_not_of(quote, at_), text_.size()) - 1;
  }

  void end_word(char mark) {
    const std::size_t dots = std::exchange(dots_, 0);
    if (mark == '=' || !in_value_) tables_ += dots + (mark == '[' && depth_ == 0 ? 1 : 0);
    if (mark == '=' || mark == ',' || mark == '[') ++values_;
    if (mark == '[' || mark == '{') ++depth_;
    if ((mark == ']' || mark == '}') && depth_ > 0) --depth_;
    in_value_ = mark == '=' || (in_value_ && (mark != '\n' || depth_ > 0));
  }

  std::string_view text_;
  const Place& start_;
  std::size_t at_ = 0, depth_ = 0, dots_ = 0, values_ = 0, tables_ = 0;
  bool in_value_ = false;
};

Value convert(const toml::node& node, const std::string& file);

Value convert_table(const toml::table& table, const std::string& file) {
  std::vector<const toml::key*> keys;
  for (const auto& [key, value] : table) keys.push_back(&key);
  std::sort(keys.begin(), keys.end(),
            [](const toml::key* a, const toml::key* b) { return a->source().begin < b->source().begin; });
  Value::Table fields;
  for (const toml::key* key : keys)
    fields.push_back({std::string(key->str()), convert(table.at(*key), file)});
  return fields;
}

Value convert(const toml::node& node, const std::string& file) {
  const auto line = static_cast<int>(node.source().begin.line);
  Value value;
  if (const auto* table = node.as_table()) {
    value = convert_table(*table, file);
  } else if (const auto* array = node.as_array()) {
    Value::List items;
    for (const toml::node& item : *array) items.push_back(convert(item, file));
    value = std::move(items);
  } else if (const auto* text = node.as_string()) {
    value = text->get();
  } else if (const auto* whole = node.as_integer()) {
    value = whole->get();
  } else if (const auto* real = node.as_floating_point()) {
    value = real->get();
  } else if (const auto* flag = node.as_boolean()) {
    value = flag->get();
  } else {
    throw PlacedError({file, line}, "dates and times are not used here; put the value in quotes");
  }
  value.line = line;
  return value;
}

}  // namespace

Value read_toml(const fs::path& path) {
  require_size_within(path, kLargestFile, "a TOML file");
  return parse_toml(read_text(path), path);
}

Value parse_toml(std::string_view text, const fs::path& path) {
  const Place start{path.string(), 1};
  refuse_nul(text, start, "TOML");
  refuse_other_encodings(text, start);
  Survey(text, start).enforce_limits();
  try {
    return within_memory({start.file}, [&] { return convert(toml::parse(text), start.file); });
  } catch (const toml::parse_error& error) {
    throw PlacedError({path.string(), static_cast<int>(error.source().begin.line)},
                      fmt::format("not valid TOML: {}", error.description()));
  }
}

void check_file_version(const Node& root) {
  if (const auto version = root.find("version"); version && version->integer() != 1) {
    version->fail(fmt::format("this release reads version 1, not {}", version->integer()));
  }
}

}  // namespace ckptcheck
