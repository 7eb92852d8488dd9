#include "harness/formats/json.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/prettywriter.h>
#include <rapidjson/reader.h>
#include <utf8.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <unordered_map>

#include "harness/formats/disk.h"
#include "harness/formats/text_errors.h"

namespace ckptcheck {
namespace {

constexpr std::size_t kDeepestNesting = 200;
constexpr std::size_t kMostKeys = 2'000'000;     // in one table
constexpr std::size_t kMostValues = 20'000'000;  // a tensor takes up to ten in a safetensors header
constexpr std::uint64_t kLargestFile = std::uint64_t{1} << 30U;
constexpr std::size_t kMostLines = 2'000'000;
constexpr std::size_t kLongestLine = std::size_t{128} << 20U;

// A quick pass before anything is built. It enforces the limits, which also bounds the parser's recursion,
// and counts the items of each list and table.
class Survey {
 public:
  Survey(std::string_view text, const Place& start) : text_(text), start_(start) {
    for (; at_ < text.size(); ++at_) {
      const char letter = text[at_];
      if (letter == '"') skip_string();
      if (letter == '[' || letter == '{') open(letter == '{');
      if (letter == ',' && !open_.empty()) count_item();
      if (letter != ']' && letter != '}') continue;
      if (open_.size() <= 1) break;
      open_.pop_back();
    }
  }

  // Of each container, in the order in which they open. An empty one has 1.
  std::vector<std::uint32_t> sizes;

 private:
  struct Open {
    std::size_t container;
    bool is_table;
  };

  [[noreturn]] void refuse(std::string_view cause) const { fail_in_text(text_, at_, start_, cause); }

  void skip_string() {
    for (++at_; at_ < text_.size() && text_[at_] != '"'; ++at_) {
      if (text_[at_] == '\\') ++at_;
    }
  }

  void count_value() {
    if (++values_ > kMostValues) refuse(fmt::format("the JSON has more than {} values", kMostValues));
  }

  void open(bool is_table) {
    if (open_.size() == kDeepestNesting)
      refuse(fmt::format("the JSON nests more than {} levels deep", kDeepestNesting));
    open_.push_back({sizes.size(), is_table});
    sizes.push_back(1);
    count_value();
  }

  void count_item() {
    if (++sizes[open_.back().container] > kMostKeys && open_.back().is_table)
      refuse(fmt::format("a table in the JSON has more than {} keys", kMostKeys));
    count_value();
  }

  std::string_view text_;
  const Place& start_;
  std::vector<Open> open_;
  std::size_t at_ = 0;
  std::size_t values_ = 0;
};

// A key that comes again keeps its first place, and takes its last value.
void merge_equal_keys(Value::Table& table, std::vector<std::size_t>& hashes) {
  hashes.clear();
  for (const Field& field : table) hashes.push_back(std::hash<std::string>()(field.key));
  std::sort(hashes.begin(), hashes.end());
  if (std::adjacent_find(hashes.begin(), hashes.end()) == hashes.end()) return;
  std::unordered_map<std::string_view, Value*> places;
  std::size_t kept = 0;
  for (Field& field : table) {
    if (const auto place = places.find(field.key); place != places.end()) {
      *place->second = std::move(field.value);
      continue;
    }
    Field& first = table[kept++];
    std::swap(first, field);
    places.emplace(first.key, &first.value);
  }
  table.resize(kept);
}

std::string_view cause_of(rapidjson::ParseErrorCode code) {
  switch (code) {
    case rapidjson::kParseErrorDocumentRootNotSingular:
      return "expected the end of the input";
    case rapidjson::kParseErrorObjectMissName:
      return "expected a key in double quotes";
    case rapidjson::kParseErrorObjectMissColon:
      return "expected ':'";
    case rapidjson::kParseErrorObjectMissCommaOrCurlyBracket:
      return "expected ',' or '}'";
    case rapidjson::kParseErrorArrayMissCommaOrSquareBracket:
      return "expected ',' or ']'";
    case rapidjson::kParseErrorStringMissQuotationMark:
      return "invalid string: missing closing quote";
    case rapidjson::kParseErrorStringUnicodeEscapeInvalidHex:
    case rapidjson::kParseErrorStringUnicodeSurrogateInvalid:
    case rapidjson::kParseErrorStringEscapeInvalid:
    case rapidjson::kParseErrorStringInvalidEncoding:
      return "invalid string: a bad escape or a control character";
    case rapidjson::kParseErrorNumberTooBig:
      return "the number is too large";
    case rapidjson::kParseErrorNumberMissFraction:
    case rapidjson::kParseErrorNumberMissExponent:
      return "invalid number: expected a digit";
    default:
      return "expected a value";
  }
}

// The library calls the members below by its own names, and without virtual dispatch.
// NOLINTBEGIN(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

// The library's own allocator returns null when memory runs out, and its callers do not check.
struct ThrowingAllocator : rapidjson::CrtAllocator {
  static void* Realloc(void* block, std::size_t /*old_size*/, std::size_t size) {
    void* resized = std::realloc(block, size);
    if (resized == nullptr) throw std::bad_alloc();
    return resized;
  }
};

struct StringOutput {
  using Ch = char;
  void Put(char letter) { text += letter; }
  void Flush() {}

  std::string text;
};

class Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  Builder(std::string_view text, const Place& start)
      : text_(text), start_(start), survey_(text, start), bytes_(text.data(), text.size()) {}

  Value build() && {
    constexpr unsigned kFlags = rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag;
    rapidjson::EncodedInputStream<rapidjson::UTF8<>, rapidjson::MemoryStream> input(bytes_);
    rapidjson::GenericReader<rapidjson::UTF8<>, rapidjson::UTF8<>, ThrowingAllocator> reader;
    const rapidjson::ParseResult result = reader.Parse<kFlags>(input, *this);
    if (result.IsError()) refuse(result.Offset(), cause_of(result.Code()));
    return std::move(root_);
  }

  bool Null() { return add({}); }
  bool Bool(bool value) { return add(value); }
  bool RawNumber(const char* first, std::size_t size, bool /*copy*/) {
    return add(number(first, first + size));
  }
  bool String(const char* first, std::size_t size, bool /*copy*/) { return add(string({first, size})); }
  bool StartArray() { return open(Value::List{}); }
  bool StartObject() { return open(Value::Table{}); }
  bool Key(const char* first, std::size_t size, bool /*copy*/) {
    Value::Table& table = *open_.back().value.as<Value::Table>();
    table.reserve(open_.back().items);
    table.push_back({string({first, size}), {}});
    return true;
  }
  bool EndArray(std::size_t /*size*/) { return close(); }
  bool EndObject(std::size_t /*size*/) { return close(); }
  // NOLINTEND(readability-identifier-naming,bugprone-derived-method-shadowing-base-method)

 private:
  struct Open {
    Value value;
    std::size_t items;
  };

  [[noreturn]] void refuse(std::size_t at, std::string_view cause) const {
    fail_in_text(text_, at, start_, fmt::format("not valid JSON: {}{}", cause, excerpt_at(text_, at)));
  }

  // The library's own conversion would round a huge integer, and is not exact for every float.
  Value number(const char* first, const char* last) const {
    std::int64_t whole = 0;
    if (const auto [end, error] = std::from_chars(first, last, whole); end == last)
      return error == std::errc() ? Value(whole) : Value(BigInteger{std::string(first, last)});
    double real = 0;
    const auto [end, error] = std::from_chars(first, last, real);
    if (end != last) refuse(bytes_.Tell(), cause_of(rapidjson::kParseErrorValueInvalid));
    if (error == std::errc()) return real;
    real = std::strtod(std::string(first, last).c_str(), nullptr);  // tells an underflow from an overflow
    if (std::isinf(real)) refuse(bytes_.Tell(), cause_of(rapidjson::kParseErrorNumberTooBig));
    return real;
  }

  // Checked here, since the library's own check lets the escape of a lone low surrogate through.
  std::string string(std::string_view content) const {
    if (!is_utf8(content)) refuse(bytes_.Tell(), "invalid string: it is not UTF-8");
    return std::string(content);
  }

  bool open(Value value) {
    open_.push_back({std::move(value), survey_.sizes.at(opened_++)});
    return true;
  }

  bool close() {
    Value value = std::move(open_.back().value);
    open_.pop_back();
    if (auto* table = value.as<Value::Table>()) merge_equal_keys(*table, hashes_);
    return add(std::move(value));
  }

  bool add(Value value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* list = open_.back().value.as<Value::List>()) {
      list->reserve(open_.back().items);
      list->push_back(std::move(value));
    } else {
      open_.back().value.as<Value::Table>()->back().value = std::move(value);
    }
    return true;
  }

  std::string_view text_;
  const Place& start_;
  Survey survey_;
  rapidjson::MemoryStream bytes_;
  std::size_t opened_ = 0;
  std::vector<Open> open_;
  std::vector<std::size_t> hashes_;
  Value root_;
};

// As Python writes it: the shortest digits that read back the same, and never those of an integer.
std::string float_literal(double number) {
  std::string digits = fmt::format("{}", number);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return digits;
}

template <typename Writer>
void write_string(const std::string& string, Writer& writer) {
  if (!is_utf8(string)) return write_string(utf8::replace_invalid(string), writer);
  writer.String(string.c_str(), static_cast<rapidjson::SizeType>(string.size()));
}

template <typename Writer>
void write(const Value& value, Writer& writer) {
  const auto* real = value.as<double>();
  if (const auto* list = value.as<Value::List>()) {
    writer.StartArray();
    for (const Value& item : *list) write(item, writer);
    writer.EndArray();
  } else if (const auto* table = value.as<Value::Table>()) {
    writer.StartObject();
    for (const Field& field : *table) {
      write_string(field.key, writer);
      write(field.value, writer);
    }
    writer.EndObject();
  } else if (const auto* string = value.as<std::string>()) {
    write_string(*string, writer);
  } else if (real != nullptr && !std::isfinite(*real)) {
    write_string(std::isnan(*real) ? "nan" : value.show(), writer);
  } else {
    const std::string literal = real != nullptr ? float_literal(*real) : value.show();
    writer.RawValue(literal.c_str(), literal.size(), rapidjson::kNumberType);
  }
}

}  // namespace

Value parse_json(std::string_view text, const Place& start) {
  refuse_nul(text, start, "JSON");  // the library would take it for the end of the text
  return within_memory(start, [&] { return Builder(text, start).build(); });
}

Value read_json(const fs::path& path) {
  require_size_within(path, kLargestFile, "a JSON file");
  const Place start{path.string(), 1};
  return parse_json(within_memory(start, [&] { return read_text(path); }), start);
}

namespace {

void parse_json_lines(std::string_view text, Place start, const std::function<void(const Node&)>& visit) {
  if (std::cmp_greater(std::count(text.begin(), text.end(), '\n'), kMostLines))
    throw PlacedError({start.file}, fmt::format("has more than {} lines", kMostLines));
  for (; !text.empty(); ++start.line) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.size() > kLongestLine)
      throw PlacedError(start, "the line is longer than " + show_bytes(kLongestLine));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const Value value = parse_json(line, start);
    visit(Node(value, start.file, start.line));
  }
}

}  // namespace

void read_json_lines(const fs::path& path, bool may_be_cut_short,
                     const std::function<void(const Node&)>& visit) {
  require_size_within(path, kLargestJsonLines, "JSON lines");
  within_memory({path.string()}, [&] {
    std::string text = read_text(path);
    if (may_be_cut_short) text.resize(text.rfind('\n') + 1);  // npos + 1 is 0
    parse_json_lines(text, {path.string(), 1}, visit);
  });
}

std::string to_json(const Value& value, int indent) {
  StringOutput output;
  if (indent < 0) {
    rapidjson::Writer<StringOutput> writer(output);
    write(value, writer);
  } else {
    rapidjson::PrettyWriter<StringOutput> writer(output);
    write(value, writer.SetIndent(' ', indent));
  }
  return std::move(output.text);
}

}  // namespace ckptcheck
