#include "harness/judge/upgrade/migration.h"

#include <algorithm>

#include "harness/transform/convert.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// The keys that differ only in their parameter, by what comes before and after its name.
using Family = std::pair<std::string, std::string>;

Conversion convert_family(const Tree& members, const Rules& rules) {
  Conversion conversion = convert(members, rules.transforms, [&](const Converted& item) {
    return any_glob_matches(rules.inference_only, item.sources.front());
  });
  // An operation passes over a stand-in, whose value would have changed all the same.
  for (Converted& item : conversion.tensors) {
    item.changed = std::ranges::any_of(rules.transforms, [&](const Transform& each) {
      return !each.operations.empty() && contains(item.transforms, each.name);
    });
  }
  return conversion;
}

void add(const Family& family, const Converted& item, const Tensor& tensor, Migration& migration) {
  Words sources;
  for (const std::string& name : item.sources) sources.push_back(family.first + name + family.second);
  migration.tensors.emplace(family.first + item.key + family.second, Migrated{tensor, sources, item.changed});
}

// A step count or a factored moment has another shape than its parameter, so only its name can follow.
void follow(const Family& family, const Tree& members, const Conversion& weights, Migration& migration) {
  for (const Converted& item : weights.tensors) {
    if (!std::ranges::all_of(item.sources, [&](const std::string& name) { return members.contains(name); }))
      continue;
    const auto& own = std::get<Tensor>(members.at(item.sources.front()));
    add(family, item, item.changed ? Tensor{.opaque = true} : own, migration);
  }
}

}  // namespace

KeyParts parts_of(const std::string& key, const Parameters& parameters) {
  const std::size_t last = key.rfind('/') + 1;
  KeyParts parts{key.substr(0, last), key.substr(last), ""};
  std::size_t longest = 0;
  for (std::size_t begin = 0; begin < key.size(); ++begin) {
    if (begin > 0 && key[begin - 1] != '/' && key[begin - 1] != '.') continue;
    const std::size_t end = std::min(key.find('/', begin), key.size());
    const std::string name = key.substr(begin, end - begin);
    if (name.size() <= longest || !parameters.contains(name)) continue;
    longest = name.size();
    parts = {key.substr(0, begin), name, key.substr(end)};
  }
  return parts;
}

Migration migrate(const Tree& tensors, const Parameters& parameters, const Rules& rules) {
  const Family of_weights{"weights/", ""};
  std::map<Family, Tree> alike, unlike;
  for (const auto& [key, leaf] : tensors) {
    const KeyParts parts = parts_of(key, parameters);
    const Tensor* parameter = find_tensor(tensors, of_weights.first + parts.name);
    const auto& own = std::get<Tensor>(leaf);
    const bool follows =
        parameter != nullptr && (own.shape != parameter->shape || own.opaque != parameter->opaque);
    (follows ? unlike : alike)[{parts.before, parts.after}].emplace(parts.name, leaf);
  }

  const Conversion weights = convert_family(alike[of_weights], rules);
  if (!weights.failed.empty()) {
    throw Error("the transform \"{}\" does not fit the pinned parameters: {}",
                weights.failed.front().transform, weights.failed.front().cause);
  }
  Migration migration{.unused = weights.unused};
  for (const auto& [family, members] : alike) {
    const Conversion conversion = family == of_weights ? weights : convert_family(members, rules);
    for (const Converted& item : conversion.tensors) add(family, item, item.tensor, migration);
    std::erase_if(migration.unused,
                  [&](const std::string& name) { return !contains(conversion.unused, name); });
  }
  for (const auto& [family, members] : unlike) follow(family, members, weights, migration);
  return migration;
}

}  // namespace ckptcheck
