#include "harness/formats/shards.h"

#include <set>
#include <utility>

#include "harness/formats/json.h"
#include "harness/formats/open.h"
#include "harness/formats/store.h"
#include "harness/tree/glob.h"

namespace ckptcheck {

bool is_shard_index(const fs::path& file) {
  const std::string name = file.filename().string();
  if (!name.ends_with(".json") || name.find(".index.") == std::string::npos) return false;
  // Shards in a format that we do not read are files like any other.
  if (name.find(".h5.") != std::string::npos || name.find(".msgpack.") != std::string::npos) return false;
  require_content(Region::of_file(file));
  return name.ends_with(".safetensors.index.json") || name.ends_with(".bin.index.json") ||
         read_json(file).find("weight_map") != nullptr;
}

bool is_stale_index(const fs::path& index) {
  const Value value = read_json(index);
  const std::vector<Node> entries = Node(value, index.string()).at("weight_map").fields();
  return std::none_of(entries.begin(), entries.end(),
                      [&](const Node& entry) { return is_present(index.parent_path() / entry.text()); });
}

Checkpoint read_shards(const fs::path& index) {
  const Value value = read_json(index);
  const Node map = Node(value, index.string()).at("weight_map");
  std::map<std::string, Words> listed;
  std::set<std::string> all_keys;
  for (const Node& entry : map.fields()) {
    listed[fs::path(entry.text()).lexically_normal().generic_string()].push_back(entry.key());
    all_keys.insert(entry.key());
  }
  if (listed.empty()) map.fail("lists no tensor");
  Checkpoint result{.files = {{index.filename().string(), "shard index", entry_at(index).size}}};
  std::map<std::string, Value> pairs;
  for (const auto& [name, keys] : listed) {
    const fs::path path = named_file(index, name);
    Checkpoint shard = open_file(path, name);
    require_parsed(shard, path);
    result.format = "sharded " + shard.format;
    Tree rest = std::exchange(shard.tree, {});
    for (const std::string& key : keys) {
      // An entry of a .bin shard may be a container.
      const Tree branch = subtree(rest, key);
      if (auto leaf = rest.extract(key)) {
        shard.tree.insert(std::move(leaf));
      } else if (branch.empty()) {
        throw Error("{}: has no \"{}\", although {} says that it does", path.string(), key,
                    index.filename().string());
      }
    }
    // A loader takes what the index forgot too. A second copy of a listed key stays under its file's name.
    for (auto& [key, leaf] : rest)
      add_distinct(shard.tree, all_keys.contains(key) ? join_key(name, key) : key, std::move(leaf));
    // Shards repeat their header's pairs. Only one that disagrees keeps its file's name.
    for (Field& field : std::exchange(shard.metadata, {})) {
      const auto [first, fresh] = pairs.emplace(field.key, field.value);
      if (fresh || first->second != field.value)
        result.metadata.push_back({join_key(fresh ? "" : name, field.key), std::move(field.value)});
    }
    result.take(std::move(shard), "", name);
  }
  return result;
}

bool is_named_like_a_shard(std::string_view name) {
  return any_glob_matches({"*[0-9]-of-*[0-9].safetensors", "*[0-9]-of-*[0-9].bin"}, name);
}

void require_numbered_shards(const fs::path& folder, const Words& names) {
  constexpr std::size_t kDigits = 5;
  constexpr std::string_view kOf = "-of-";
  const std::set<std::string> present(names.begin(), names.end());
  std::set<std::string> seen;
  for (const std::string& name : names) {
    const std::size_t of = name.rfind(kOf);
    if (of == std::string::npos || of < kDigits || name.find('/', of) != std::string::npos) continue;
    const std::string total = name.substr(of + kOf.size(), name.find('.', of) - of - kOf.size());
    if (!is_digits(name.substr(of - kDigits, kDigits)) || !is_digits(total) || total.size() > kDigits + 1)
      continue;
    // Such as step-01000-of-20000.pt.
    if (any_glob_matches({"*step?", "*steps?", "*iter?", "*iteration?", "*epoch?", "*step", "*iter"},
                         name.substr(0, of - kDigits)))
      continue;
    const auto numbered = [&](int number) {
      return std::string(name).replace(of - kDigits, kDigits, fmt::format("{:05}", number));
    };
    if (!seen.insert(numbered(0)).second) continue;
    // Some writers count from 0, and then the last number is the total or one less.
    const int last = std::stoi(total) - (present.contains(numbered(0)) ? 1 : 0);
    for (int number = 1; number <= last; ++number) {
      if (!present.contains(numbered(number)))
        throw Error("{}: the shard is missing, although {} is there", (folder / numbered(number)).string(),
                    name);
    }
  }
}

}  // namespace ckptcheck
