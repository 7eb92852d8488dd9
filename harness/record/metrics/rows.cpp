#include "harness/record/metrics/rows.h"

#include <charconv>
#include <cmath>

namespace ckptcheck::metrics {
namespace {

// Other names serve only to correct a misspelt one, and a log may have new keys in every row.
constexpr std::size_t kMostNames = 10'000;

template <typename Number>
std::optional<Value> parse_as(std::string_view text) {
  Number number{};
  const char* end = std::to_address(text.end());
  const auto result = std::from_chars(std::to_address(text.begin()), end, number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return Value(number);
}

// The first argument of "tensor(0.5, ...)", "np.float32(0.5)" or "Array([0.5], ...)".
std::string_view unwrapped(std::string_view text) {
  const std::size_t open =
      text.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._");
  if (open > 0 && open != std::string_view::npos && text[open] == '(' && text.ends_with(')') &&
      text.front() > '9') {
    text = text.substr(open + 1, text.size() - open - 2);
    text = text.substr(0, text.find(','));
  }
  while (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  return trimmed(text);
}

std::string described(const Value& value) {
  constexpr std::size_t kLongest = 60;
  if (const auto* text = value.as<std::string>())
    return fmt::format("text: \"{}\"", printable(shortened(*text, kLongest)));
  return value.is_number() ? value.show() : std::string(value.kind());
}

}  // namespace

void Rows::add(const std::string& name, const Value& value) {
  auto known = index_.find(name);
  if (known == index_.end()) {
    const Meaning meaning = meaning_of(name);
    const bool is_kept = meaning.step || meaning.loss || name == format.step || name == format.loss;
    if (!is_kept && !meaning.is_split && columns_.size() >= kMostNames) return;
    known = index_.emplace(name, columns_.size()).first;
    columns_.push_back({name, meaning, is_kept});
  }
  Column& column = columns_[known->second];
  const auto* text = value.as<std::string>();
  if (column.meaning.is_split && text != nullptr && marks_evaluation(name, *text))
    rows_.back().is_evaluation = true;
  if (!column.is_kept || value.is_null()) return;
  const std::size_t row = rows_.size() - 1;
  if (!column.cells.empty() && column.cells.back().row == row) column.cells.pop_back();
  column.cells.push_back({row, text != nullptr ? parse_number(*text).value_or(value) : value});
}

const Rows::Column* Rows::find(const std::string& name) const {
  const auto known = index_.find(name);
  return known == index_.end() ? nullptr : &columns_[known->second];
}

bool Rows::last_row_has(const std::string& name) const {
  const Column* column = find(name);
  return column != nullptr && !column->cells.empty() && column->cells.back().row + 1 == rows_.size();
}

bool Rows::could_be_step(std::string_view name) const { return name == format.step || meaning_of(name).step; }

bool Rows::could_be_loss(std::string_view name) const { return name == format.loss || meaning_of(name).loss; }

void Rows::fail(std::size_t row, std::string_view cause) const {
  const std::uint64_t position = rows_[row].position;
  if (unit == Unit::kLine) throw PlacedError({file, static_cast<int>(position)}, std::string(cause));
  throw PlacedError({file}, fmt::format("{} {}: {}", unit == Unit::kRow ? "row" : "byte", position, cause));
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpaces)));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::optional<Value> parse_number(std::string_view text) {
  text = unwrapped(trimmed(text));
  if (text.starts_with('+')) text.remove_prefix(1);
  if (auto whole = parse_as<std::int64_t>(text)) return whole;
  return parse_as<double>(text);
}

std::optional<std::string> fault_as_step(const Value& value) {
  constexpr double kTooLarge = 0x1p63;
  const auto* real = value.as<double>();
  if (!value.is_number() || (real != nullptr && (*real != std::floor(*real) || *real >= kTooLarge)))
    return "expected a whole number, found " + described(value);
  if (value.number() < 0) return "must be at least 0, not " + value.show();
  return std::nullopt;
}

std::optional<std::string> fault_as_loss(const Value& value) {
  if (value.is_number()) return std::nullopt;
  return "expected a number, found " + described(value);
}

LoggedLoss logged_loss(const Value& step, const Value& loss) {
  const auto* whole = step.as<std::int64_t>();
  return {whole != nullptr ? *whole : static_cast<std::int64_t>(step.number()), loss.number()};
}

}  // namespace ckptcheck::metrics
