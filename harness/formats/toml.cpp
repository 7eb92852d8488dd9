#include "harness/formats/toml.h"

#include <toml++/toml.h>

#include <algorithm>

#include "harness/tree/error.h"

namespace ckptcheck {
namespace {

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
  const std::string text = read_text(path);
  try {
    return convert(toml::parse(text), path.string());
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
