#include "harness/tree/load_report.h"

#include <algorithm>
#include <set>

namespace ckptcheck {

bool is_among(std::string_view name, const Words& keys) {
  return std::any_of(keys.begin(), keys.end(), [&](std::string_view key) {
    key.remove_prefix(key.find(':') + 1);
    return key.ends_with(name) || name.ends_with(key);
  });
}

Value::Table fields_of(const LoadReport& report) {
  Value::Table aliases;
  for (const auto& [key, source] : report.aliases) aliases.push_back({key, source});
  return {{"target_keys", Value::list_of(report.target_keys)},
          {"loaded", Value::list_of(report.loaded)},
          {"missing", Value::list_of(report.missing)},
          {"unexpected", Value::list_of(report.unexpected)},
          {"aliases", aliases}};
}

LoadReport read_load_report(const Node& report, Words target_keys) {
  const std::set<std::string> known(target_keys.begin(), target_keys.end());
  const auto targets_at = [&](std::string_view field) {
    Words keys = report.texts_at(field);
    for (const std::string& key : keys) {
      if (known.contains(key)) continue;
      report.at(field).fail(
          fmt::format("\"{}\" is not one of the target keys; {}", key, suggest(key, target_keys)));
    }
    return keys;
  };
  LoadReport read{.loaded = targets_at("loaded"),
                  .missing = targets_at("missing"),
                  .unexpected = report.texts_at("unexpected")};
  for (const Node& alias : report.fields_at("aliases")) read.aliases[alias.key()] = alias.text();
  read.target_keys = std::move(target_keys);
  return read;
}

}  // namespace ckptcheck
