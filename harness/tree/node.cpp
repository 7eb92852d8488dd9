#include "harness/tree/node.h"

namespace ckptcheck {
namespace {

// Of a name in a message. Each item of a list has its parent's, so a huge one would multiply.
constexpr std::size_t kLongestName = 400;

template <typename T>
std::string range_text(T least, T most) {
  if (most == std::numeric_limits<T>::max()) return fmt::format("at least {}", least);
  return fmt::format("between {} and {}", least, most);
}

}  // namespace

Node::Node(const Value& value, std::string file, int line) : value_(&value), place_{std::move(file), line} {}

void Node::fail(std::string_view cause) const {
  throw PlacedError(place_, path_.empty() ? std::string(cause) : fmt::format("{}: {}", path_, cause));
}

template <typename T>
const T& Node::expect(std::string_view kind) const {
  const T* held = value_->as<T>();
  if (held == nullptr) fail(fmt::format("expected {}, found {}", kind, value_->kind()));
  return *held;
}

Node Node::child(const Value& value, std::string key, std::string path) const {
  Node node(value, place_.file, value.line > 0 ? value.line : place_.line);
  node.key_ = std::move(key);
  node.path_ = std::move(path);
  return node;
}

Node Node::child(const Field& field) const {
  return child(field.value, field.key,
               (path_.empty() ? "" : path_ + ".") + shortened(field.key, kLongestName));
}

bool Node::boolean() const { return expect<bool>("true or false"); }

std::int64_t Node::integer(std::int64_t least, std::int64_t most) const {
  const auto whole = expect<std::int64_t>("a whole number");
  if (whole < least || whole > most) fail(fmt::format("must be {}, not {}", range_text(least, most), whole));
  return whole;
}

double Node::number(double least, double most) const {
  const double real = value_->is_number() ? value_->number() : expect<double>("a number");
  const bool inside = real >= least && real <= most;
  if (!inside) fail(fmt::format("must be finite and {}, not {}", range_text(least, most), real));
  return real;
}

std::string Node::text() const { return expect<std::string>("a string"); }

std::string Node::one_of(const Words& choices) const {
  std::string word = text();
  if (!contains(choices, word))
    fail(fmt::format("unknown name \"{}\"; {}", shortened(word, kLongestName), suggest(word, choices)));
  return word;
}

Words Node::texts() const {
  if (value_->as<Value::List>() == nullptr) return {expect<std::string>("a string or a list of strings")};
  Words words;
  for (const Node& item : items()) words.push_back(item.text());
  return words;
}

std::vector<Node> Node::items() const {
  const auto& list = expect<Value::List>("a list");
  std::vector<Node> nodes;
  nodes.reserve(list.size());
  for (const Value& item : list) {
    nodes.push_back(child(item, shortened(key_, kLongestName), fmt::format("{}[{}]", path_, nodes.size())));
  }
  return nodes;
}

std::vector<Node> Node::fields() const {
  const auto& table = expect<Value::Table>("a table");
  std::vector<Node> nodes;
  nodes.reserve(table.size());
  for (const Field& field : table) nodes.push_back(child(field));
  return nodes;
}

std::optional<Node> Node::find(std::string_view key) const {
  for (const Field& field : expect<Value::Table>("a table")) {
    if (field.key == key) return child(field);
  }
  return std::nullopt;
}

Node Node::at(std::string_view key) const {
  auto node = find(key);
  if (!node) fail(fmt::format("the key \"{}\" is missing", key));
  return *node;
}

Words Node::texts_at(std::string_view key) const {
  const auto node = find(key);
  return node ? node->texts() : Words{};
}

std::vector<Node> Node::items_at(std::string_view key) const {
  const auto node = find(key);
  return node ? node->items() : std::vector<Node>{};
}

std::vector<Node> Node::fields_at(std::string_view key) const {
  const auto node = find(key);
  return node ? node->fields() : std::vector<Node>{};
}

bool Node::flag_at(std::string_view key) const {
  const auto node = find(key);
  return node && node->boolean();
}

void Node::allow(const Words& keys) const {
  for (const auto& [key, value] : expect<Value::Table>("a table")) {
    if (contains(keys, key)) continue;
    child(value, key_, path_)
        .fail(fmt::format("unknown key \"{}\"; {}", shortened(key, kLongestName), suggest(key, keys)));
  }
}

Node Node::choose(const Words& keys) const {
  std::optional<Node> chosen;
  for (const Node& field : fields()) {
    if (!contains(keys, field.key())) continue;
    if (chosen) field.fail(fmt::format("cannot share a table with \"{}\"; give each its own", chosen->key()));
    chosen = field;
  }
  if (!chosen) fail("needs one of the keys " + join(keys));
  return *chosen;
}

}  // namespace ckptcheck
