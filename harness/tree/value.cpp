#include "harness/tree/value.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

bool same_number(std::int64_t whole, double real) {
  constexpr std::int64_t kExactInDouble = std::int64_t{1} << 53;
  return whole >= -kExactInDouble && whole <= kExactInDouble && Value(static_cast<double>(whole)) == real;
}

}  // namespace

Value::Value() = default;
Value::Value(bool value) : data_(value) {}
Value::Value(std::int64_t value) : data_(value) {}
Value::Value(double value) : data_(value) {}
Value::Value(std::string value) : data_(std::move(value)) {}
Value::Value(std::string_view value) : data_(std::string(value)) {}
Value::Value(const char* value) : data_(std::string(value)) {}
Value::Value(BigInteger value) : data_(std::move(value)) {}
Value::Value(List value) : data_(std::move(value)) {}
Value::Value(Table value) : data_(std::move(value)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value Value::of_unsigned(std::uint64_t value) {
  return std::in_range<std::int64_t>(value) ? Value(value) : BigInteger{std::to_string(value)};
}

double Value::number() const {
  const auto* whole = as<std::int64_t>();
  return whole != nullptr ? static_cast<double>(*whole) : std::get<double>(data_);
}

const Value* Value::find(std::string_view key) const {
  if (const auto* table = as<Table>()) {
    for (const Field& field : *table) {
      if (field.key == key) return &field.value;
    }
  }
  return nullptr;
}

Value& Value::operator[](std::string_view key) {
  if (is_null()) data_ = Table{};
  auto& table = std::get<Table>(data_);
  for (Field& field : table) {
    if (field.key == key) return field.value;
  }
  table.push_back({std::string(key), {}});
  return table.back().value;
}

std::string_view Value::kind() const {
  constexpr std::array kKinds{"null",     "true or false", "a whole number", "a number",
                              "a string", "a list",        "a table",        "a whole number beyond 63 bits"};
  return kKinds.at(data_.index());
}

std::string Value::show() const {
  if (const auto* flag = as<bool>()) return *flag ? "true" : "false";
  if (const auto* whole = as<std::int64_t>()) return std::to_string(*whole);
  if (const auto* real = as<double>()) return fmt::format("{}", *real);
  if (const auto* text = as<std::string>()) return fmt::format("\"{}\"", *text);
  if (const auto* big = as<BigInteger>()) return big->digits;
  std::vector<std::string> parts;
  if (const auto* list = as<List>()) {
    for (const Value& item : *list) parts.push_back(item.show());
    return fmt::format("[{}]", join(parts));
  }
  if (const auto* table = as<Table>()) {
    for (const auto& [key, value] : *table) parts.push_back(fmt::format("{} = {}", key, value.show()));
    return fmt::format("{{{}}}", join(parts));
  }
  return "null";
}

bool Value::operator==(const Value& other) const {
  if (as<std::int64_t>() && other.as<double>()) return same_number(*as<std::int64_t>(), other.number());
  if (as<double>() && other.as<std::int64_t>()) return other == *this;
  if (data_.index() != other.data_.index()) return false;
  if (const auto* flag = as<bool>()) return *flag == *other.as<bool>();
  if (const auto* whole = as<std::int64_t>()) return *whole == *other.as<std::int64_t>();
  if (const auto* real = as<double>()) {
    return std::bit_cast<std::uint64_t>(*real) == std::bit_cast<std::uint64_t>(other.number());
  }
  if (const auto* text = as<std::string>()) return *text == *other.as<std::string>();
  if (const auto* big = as<BigInteger>()) return big->digits == other.as<BigInteger>()->digits;
  if (const auto* list = as<List>()) return *list == *other.as<List>();
  if (const auto* table = as<Table>()) {
    return table->size() == other.as<Table>()->size() &&
           std::all_of(table->begin(), table->end(), [&](const Field& field) {
             const Value* twin = other.find(field.key);
             return twin != nullptr && *twin == field.value;
           });
  }
  return true;
}

}  // namespace ckptcheck
