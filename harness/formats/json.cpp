#include "harness/formats/json.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <unordered_map>

namespace ckptcheck {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kDeepestNesting = 200;

// The library has no option for Python's non-finite numbers. Each is overwritten with `{}` and spaces, which
// keeps every position, and the builder swaps them back by counting tables. Returns one item for each table.
std::deque<std::optional<double>> mask_non_finite(std::string& text) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr std::array<std::pair<std::string_view, double>, 3> kWords{
      {{"NaN", std::numeric_limits<double>::quiet_NaN()},
       {"Infinity", kInfinity},
       {"-Infinity", -kInfinity}}};
  std::deque<std::optional<double>> tables;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (text[i] == '\0') text[i] = '\1';  // the library would take it for the end of the text
    if (quoted) {
      if (text[i] == '\\') ++i;
      continue;
    }
    if (text[i] == '{') tables.emplace_back();
    for (const auto& [word, number] : kWords) {
      if (!std::string_view(text).substr(i).starts_with(word)) continue;
      text.replace(i, word.size(), std::string("{}").append(word.size() - 2, ' '));
      tables.emplace_back(number);
    }
  }
  return tables;
}

class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(std::string_view text, Place start) : text_(text), start_(std::move(start)) {}

  Value build() {
    tables_ = mask_non_finite(text_);
    Json::sax_parse(text_, this);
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
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(std::size_t /*size*/) override { return open(Value::List{}); }
  bool start_object(std::size_t /*size*/) override {
    const std::optional<double> number = tables_.front();
    tables_.pop_front();
    return open(number ? Value(*number) : Value(Value::Table{}));
  }
  bool key(std::string& name) override {
    open_.back().key = std::move(name);
    return true;
  }
  bool end_array() override { return close(); }
  bool end_object() override { return close(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view before = std::string_view(text_).substr(0, position > 0 ? position - 1 : 0);
    std::string_view cause = error.what();
    // The library's own prefix counts lines from the start of the text, which may not be the file's.
    if (const auto dash = cause.find(" - "); dash != std::string_view::npos) cause.remove_prefix(dash + 3);
    const auto lines = static_cast<int>(std::count(before.begin(), before.end(), '\n'));
    throw PlacedError({start_.file, start_.line > 0 ? start_.line + lines : 0},
                      fmt::format("not valid JSON: {}", cause.substr(0, 200)));
  }

 private:
  struct Open {
    Value value;
    std::string key;
    std::unordered_map<std::string, std::size_t> index;
  };

  bool open(Value value) {
    if (open_.size() >= kDeepestNesting) {
      throw PlacedError(start_, fmt::format("the JSON nests more than {} levels deep", kDeepestNesting));
    }
    open_.push_back({std::move(value), {}, {}});
    return true;
  }

  bool close() {
    Value value = std::move(open_.back().value);
    open_.pop_back();
    return add(std::move(value));
  }

  bool add(Value value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* list = open_.back().value.as<Value::List>()) {
      list->push_back(std::move(value));
    } else {
      Open& parent = open_.back();
      Value::Table& table = *parent.value.as<Value::Table>();
      const auto [slot, fresh] = parent.index.emplace(parent.key, table.size());
      if (fresh) table.push_back({parent.key, {}});
      table[slot->second].value = std::move(value);
    }
    return true;
  }

  std::string text_;
  Place start_;
  std::deque<std::optional<double>> tables_;
  std::vector<Open> open_;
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

Value parse_json(std::string_view text, const Place& start) { return Builder(text, start).build(); }

Value read_json(const fs::path& path) { return parse_json(read_text(path), {path.string(), 1}); }

void parse_json_lines(std::string_view text, Place start, const std::function<void(const Node&)>& visit) {
  for (; !text.empty(); ++start.line) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const Value value = parse_json(line, start);
    visit(Node(value, start.file, start.line));
  }
}

std::string to_json(const Value& value, int indent) {
  std::string text;
  write(value, indent, 0, text);
  return text;
}

}  // namespace ckptcheck
