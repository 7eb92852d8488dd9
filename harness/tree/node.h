#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/tree/error.h"
#include "harness/tree/text.h"
#include "harness/tree/value.h"

namespace ckptcheck {

// A value being read from a file. Each accessor throws a PlacedError, with the file, the line and the path
// to the value, unless the value is what it asks for. The Value must outlive its nodes.
class Node {
 public:
  Node(const Value& value, std::string file, int line = 0);

  const Value& value() const { return *value_; }
  const Place& place() const { return place_; }
  const std::string& key() const { return key_; }  // under which its table holds it

  [[noreturn]] void fail(std::string_view cause) const;

  bool boolean() const;
  std::int64_t integer(std::int64_t least = std::numeric_limits<std::int64_t>::min(),
                       std::int64_t most = std::numeric_limits<std::int64_t>::max()) const;
  double number(double least = std::numeric_limits<double>::lowest(),
                double most = std::numeric_limits<double>::max()) const;
  std::string text() const;
  std::string one_of(const Words& choices) const;
  Words texts() const;  // one text, or a list of them
  std::vector<Node> items() const;
  std::vector<Node> fields() const;

  Node at(std::string_view key) const;
  std::optional<Node> find(std::string_view key) const;

  // Empty when the key is absent.
  Words texts_at(std::string_view key) const;
  std::vector<Node> items_at(std::string_view key) const;
  std::vector<Node> fields_at(std::string_view key) const;
  bool flag_at(std::string_view key) const;

  // Refuses any other key, and suggests the nearest.
  void allow(const Words& keys) const;
  // The one of `keys` that this table has. It is an error to have none, or two.
  Node choose(const Words& keys) const;

 private:
  template <typename T>
  const T& expect(std::string_view kind) const;
  Node child(const Value& value, std::string key, std::string path) const;
  Node child(const Field& field) const;

  const Value* value_;
  Place place_;
  std::string key_;
  std::string path_;
};

// Picks the kind of table that this is. Each kind has `keys`: the one that names it, then the others it
// allows.
template <typename Kind>
const Kind& choose_kind(const Node& table, const std::vector<Kind>& kinds) {
  Words names;
  Words all;
  for (const Kind& kind : kinds) {
    names.push_back(kind.keys.front());
    for (const std::string& key : kind.keys) {
      if (!contains(all, key)) all.push_back(key);
    }
  }
  table.allow(all);
  const std::string name = table.choose(names).key();
  std::size_t index = 0;
  while (names[index] != name) ++index;
  table.allow(kinds[index].keys);
  return kinds[index];
}

}  // namespace ckptcheck
