#include "harness/formats/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "harness/formats/disk.h"
#include "harness/formats/text_errors.h"

namespace ckptcheck {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kDeepestNesting = 200;
constexpr std::size_t kMostKeys = 2'000'000;     // in one table
constexpr std::size_t kMostValues = 20'000'000;  // a tensor takes up to ten in a safetensors header
constexpr std::uint64_t kLargestFile = std::uint64_t{1} << 30U;
constexpr std::size_t kMostLines = 2'000'000;
constexpr std::size_t kLongestLine = std::size_t{128} << 20U;

struct NonFinite {
  std::string_view word;
  double number;
};

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::array<NonFinite, 3> kNonFinite{
    {{"NaN", std::numeric_limits<double>::quiet_NaN()}, {"-Infinity", -kInfinity}, {"Infinity", kInfinity}}};

// A quick pass before anything is built. It enforces the limits, and counts the items of each list and table.
//
// The library has no option for Python's non-finite numbers. So a copy of the text has `{}` and spaces in
// place of each, which keeps every position, and the builder swaps them back.
class Survey {
 public:
  struct Container {
    std::uint32_t items = 1;  // or none
    std::uint8_t non_finite = kNonFinite.size();
  };

  Survey(std::string_view text, const Place& start) : text_(text), start_(start) {
    for (; at_ < text.size(); ++at_) {
      const char letter = text[at_];
      if (letter == '"') skip_text();
      if (letter == '[' || letter == '{') open(letter == '{');
      if (letter == ',' && !open_.empty()) count_item();
      if (letter == 'N' || letter == 'I' || letter == '-') mask();
      if (letter != ']' && letter != '}') continue;
      if (open_.size() <= 1) break;
      open_.pop_back();
    }
  }

  std::string_view masked() const { return masked_.empty() ? text_ : masked_; }

  std::vector<Container> containers;  // in the order in which they open

 private:
  struct Open {
    std::size_t container;
    bool is_table;
  };

  [[noreturn]] void refuse(std::string_view cause) const { fail_in_text(text_, at_, start_, cause); }

  void skip_text() {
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
    open_.push_back({containers.size(), is_table});
    containers.emplace_back();
    count_value();
  }

  void count_item() {
    if (++containers[open_.back().container].items > kMostKeys && open_.back().is_table)
      refuse(fmt::format("a table in the JSON has more than {} keys", kMostKeys));
    count_value();
  }

  void mask() {
    for (std::size_t kind = 0; kind < kNonFinite.size(); ++kind) {
      const std::string_view word = kNonFinite.at(kind).word;
      if (!text_.substr(at_).starts_with(word)) continue;
      if (masked_.empty()) masked_ = text_;
      masked_.replace(at_, word.size(), std::string("{}").append(word.size() - 2, ' '));
      containers.push_back({.non_finite = static_cast<std::uint8_t>(kind)});
      at_ += word.size() - 1;
      return;
    }
  }

  std::string_view text_;
  const Place& start_;
  std::string masked_;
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

class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view text, const Place& start) : text_(text), start_(start), survey_(text, start) {}

  Value build() && {
    Json::sax_parse(survey_.masked(), this);
    return std::move(root_);
  }

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(Value::of_unsigned(value)); }
  bool number_float(double value, const std::string& digits) override {
    return digits.find_first_not_of("-0123456789") == std::string::npos ? add(BigInteger{digits})
                                                                        : add(value);
  }
  // Copied, so that the library keeps its buffer.
  bool string(std::string& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(std::size_t /*size*/) override { return open(Value::List{}); }
  bool start_object(std::size_t /*size*/) override {
    const std::size_t kind = survey_.containers.at(opened_).non_finite;
    return open(kind < kNonFinite.size() ? Value(kNonFinite.at(kind).number) : Value(Value::Table{}));
  }
  bool key(std::string& name) override {
    Value::Table& table = *open_.back().value.as<Value::Table>();
    table.reserve(open_.back().items);
    table.push_back({name, {}});
    return true;
  }
  bool end_array() override { return close(); }
  bool end_object() override { return close(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    constexpr std::size_t kLongestCause = 200;
    std::string_view cause = error.what();
    // The library's own prefix counts lines from the start of the text, which may not be the file's.
    if (const auto dash = cause.find(" - "); dash != std::string_view::npos) cause.remove_prefix(dash + 3);
    cause = cause.substr(0, cause.find("; last read"));
    const std::size_t at = position > 0 ? position - 1 : 0;
    fail_in_text(text_, at, start_,
                 fmt::format("not valid JSON: {}{}", shortened(cause, kLongestCause), excerpt_at(text_, at)));
  }

 private:
  struct Open {
    Value value;
    std::size_t items;
  };

  bool open(Value value) {
    open_.push_back({std::move(value), survey_.containers.at(opened_++).items});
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
  std::size_t opened_ = 0;
  std::vector<Open> open_;
  std::vector<std::size_t> hashes_;
  Value root_;
};

// The library writes each scalar, but has no way to hold a BigInteger.
void write(const Value& value, int indent, int depth, std::string& out) {
  const auto scalar = [&](const Json& json) {
    out += json.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  const auto new_line = [&](int level) {
    if (indent >= 0) out.append("\n").append(static_cast<std::size_t>(indent) * level, ' ');
  };
  const auto* list = value.as<Value::List>();
  const auto* table = value.as<Value::Table>();
  if (list != nullptr || table != nullptr) {
    const std::size_t size = list != nullptr ? list->size() : table->size();
    out += list != nullptr ? '[' : '{';
    for (std::size_t i = 0; i < size; ++i) {
      if (i > 0) out += ',';
      new_line(depth + 1);
      if (table != nullptr) {
        scalar((*table)[i].key);
        out += indent >= 0 ? ": " : ":";
      }
      write(list != nullptr ? (*list)[i] : (*table)[i].value, indent, depth + 1, out);
    }
    if (size > 0) new_line(depth);
    out += list != nullptr ? ']' : '}';
  } else if (const auto* text = value.as<std::string>()) {
    scalar(*text);
  } else if (const auto* real = value.as<double>()) {
    scalar(std::isfinite(*real) ? Json(*real) : Json(std::isnan(*real) ? "nan" : value.show()));
  } else {
    out += value.show();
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
  std::string text;
  write(value, indent, 0, text);
  return text;
}

}  // namespace ckptcheck
