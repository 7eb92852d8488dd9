#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace ckptcheck {

struct Field;

// A whole number beyond 63 bits, in decimal.
struct BigInteger {
  std::string digits;
};

// What JSON and TOML can hold. It keeps their libraries' headers out of ours.
class Value {
 public:
  using List = std::vector<Value>;
  using Table = std::vector<Field>;  // in the order written

  Value();
  Value(bool value);
  Value(std::int64_t value);
  template <std::integral T>
  Value(T value) : Value(static_cast<std::int64_t>(value)) {}
  Value(double value);
  Value(std::string value);
  Value(std::string_view value);
  Value(const char* value);
  Value(BigInteger value);
  Value(List value);
  Value(Table value);
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  static Value of_unsigned(std::uint64_t value);

  template <typename Range>
  static Value list_of(const Range& items) {
    return List(items.begin(), items.end());
  }

  // Null unless the value holds a T.
  template <typename T>
  const T* as() const {
    return std::get_if<T>(&data_);
  }
  template <typename T>
  T* as() {
    return std::get_if<T>(&data_);
  }

  bool is_null() const { return data_.index() == 0; }
  bool is_number() const { return as<double>() != nullptr || as<std::int64_t>() != nullptr; }
  double number() const;  // requires is_number()

  // Null unless this is a table with that key.
  const Value* find(std::string_view key) const;
  // Finds or adds a key; a null value becomes a table first.
  Value& operator[](std::string_view key);

  // "a list", "text": for messages.
  std::string_view kind() const;
  // One line for a person: text is quoted, and floats keep every digit.
  std::string show() const;

  // Floats compare by their bits, so NaN equals itself and -0 is not 0. The order of a table is ignored.
  bool operator==(const Value& other) const;

  int line = 0;  // where a file gave it, if known

 private:
  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Table, BigInteger> data_;
};

struct Field {
  std::string key;
  Value value;
};

}  // namespace ckptcheck
