#include "harness/formats/keras/keras.h"

#include <map>

#include "harness/formats/json.h"
#include "harness/formats/keras/hdf5.h"
#include "harness/formats/open.h"
#include "harness/formats/store.h"
#include "harness/tree/limits.h"

namespace ckptcheck {
namespace {

constexpr const char* kWeights = "model.weights.h5";
constexpr const char* kConfig = "config.json";
constexpr const char* kMetadata = "metadata.json";
constexpr std::uint64_t kLargestDescription = std::uint64_t{128} << 20U;

// Keras marks an object that several layers share with its address in memory. They are counted instead.
void number_shared_objects(Value& value, std::map<std::string, std::size_t>& numbers) {
  if (auto* list = value.as<Value::List>()) {
    for (Value& item : *list) number_shared_objects(item, numbers);
  } else if (auto* table = value.as<Value::Table>()) {
    for (Field& field : *table) {
      if (field.key == "shared_object_id") {
        field.value = numbers.emplace(field.value.show(), numbers.size() + 1).first->second;
      } else {
        number_shared_objects(field.value, numbers);
      }
    }
  }
}

// Without what differs between two saves of one model.
void add_description(Tree& tree, std::string_view key, Value value) {
  std::map<std::string, std::size_t> numbers;
  number_shared_objects(value, numbers);
  if (auto* table = value.as<Value::Table>(); table != nullptr && key == kMetadata)
    std::erase_if(*table, [](const Field& field) { return field.key == "date_saved"; });
  add_distinct_values(tree, key, value);
}

const std::string* text_at(const Tree& tree, std::string_view key) {
  const auto found = tree.find(key);
  const auto* value = found != tree.end() ? std::get_if<Value>(&found->second) : nullptr;
  return value != nullptr ? value->as<std::string>() : nullptr;
}

// HDF5 has no bfloat16, so Keras stores two opaque bytes, and names the type in an attribute.
void restore_bfloat16(Tree& tree) {
  for (auto& [key, leaf] : tree) {
    auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr || tensor->dtype != DType::kU8) continue;
    const std::string* stored = text_at(tree, key + "/__dtype__");
    const std::string* named = text_at(tree, key + "/__attrs__/dtype");
    if (stored == nullptr || named == nullptr || *stored != "|V2" || *named != "bfloat16") continue;
    tensor->dtype = DType::kBF16;
    tensor->shape.pop_back();
    tree.erase(key + "/__dtype__");
    tree.erase(key + "/__attrs__/dtype");
  }
}

}  // namespace

Checkpoint read_keras_hdf5(const Region& file) {
  Checkpoint checkpoint = read_hdf5(file);
  Tree& tree = checkpoint.tree;
  restore_bfloat16(tree);
  // A layer's name counts the layers that its process made before it, and Keras does not load it.
  const std::size_t names = std::erase_if(tree, [](const auto& entry) {
    return entry.first == "vars/__attrs__/name" || entry.first.ends_with("/vars/__attrs__/name");
  });
  if (names > 0) checkpoint.format = "Keras weights";
  if (text_at(tree, "__attrs__/keras_version") == nullptr) return checkpoint;
  checkpoint.format = "legacy Keras";
  for (const char* key : {"__attrs__/model_config", "__attrs__/training_config"}) {
    const std::string* text = text_at(tree, key);
    if (text == nullptr) continue;
    Value value = parse_json(*text, {fmt::format("{}: {}", file.name, key), 1});
    tree.erase(key);
    add_description(tree, key, std::move(value));
  }
  return checkpoint;
}

bool is_keras_archive(const ZipArchive& archive) {
  return archive.members.contains(kWeights) ||
         (archive.members.contains(kConfig) && archive.members.contains(kMetadata) &&
          archive.members.at(kMetadata).start(256).find("keras_version") != std::string::npos);
}

Checkpoint read_keras_archive(const Region& file, ZipArchive archive) {
  if (archive.members.contains("model.weights.npz"))
    throw UnreadFormat(file.name, "a Keras archive with its weights in an npz file");
  for (const char* name : {kWeights, kConfig}) {
    if (!archive.members.contains(name))
      throw Error("{}: the member {} is missing, so the Keras archive is incomplete; its save did not finish",
                  file.name, name);
  }
  Checkpoint checkpoint{.format = "Keras", .checks = std::move(archive.checks)};
  for (const auto& [name, member] : archive.members) {
    if (name == kWeights) {
      checkpoint.take(read_keras_hdf5(member), name, name);
    } else if (name == kConfig || name == kMetadata) {
      if (member.size > kLargestDescription)
        throw LimitError("its {} is larger than {}, which is our limit", name,
                         show_bytes(kLargestDescription));
      add_description(checkpoint.tree, name, parse_json(member.start(member.size), {member.name, 1}));
    } else {
      add_distinct(checkpoint.tree, name, member.opaque());
    }
  }
  return checkpoint;
}

bool is_keras_folder(const FolderListing& folder) {
  return contains(folder.files, kConfig) && contains(folder.files, kMetadata) &&
         Region::of_file(folder.path / kMetadata).start(256).find("date_saved") != std::string::npos;
}

Checkpoint read_keras_folder(const FolderListing& folder) {
  Checkpoint checkpoint;
  for (const char* name : {kConfig, kMetadata}) {
    const Region file = Region::of_file(folder.path / name);
    require_content(file);
    add_description(checkpoint.tree, name, read_json(folder.path / name));
    checkpoint.files.push_back({name, "JSON", file.size});
  }
  return checkpoint;
}

bool is_keras_index(const fs::path& file) {
  if (!file.filename().native().ends_with(".weights.json")) return false;
  require_content(Region::of_file(file));
  return read_json(file).find("weight_map") != nullptr;
}

Checkpoint read_keras_shards(const fs::path& index) {
  const Value value = read_json(index);
  const Node map = Node(value, index.string()).at("weight_map");
  std::map<std::string, Words> groups;
  for (const Node& group : map.fields()) {
    for (const std::string& shard : group.texts())
      groups[fs::path(shard).lexically_normal().generic_string()].push_back(group.key());
  }
  if (groups.empty()) map.fail("lists no weights");
  Checkpoint result{.format = "sharded Keras weights",
                    .files = {{index.filename().string(), "shard index", Region::of_file(index).size}}};
  for (const auto& [name, listed] : groups) {
    const fs::path path = named_file(index, name);
    Checkpoint shard = open_file(path, name);
    require_parsed(shard, path);
    for (const std::string& group : listed) {
      const std::string prefix = group.substr(group.starts_with('/') ? 1 : 0) + "/";
      if (const auto first = shard.tree.lower_bound(prefix);
          first == shard.tree.end() || !first->first.starts_with(prefix))
        throw Error("{}: has no \"{}\", although {} says that it does", path.string(), group,
                    index.filename().string());
    }
    result.take(std::move(shard), "", name);
  }
  // Keras writes the index anew after each shard.
  const std::string own = index.filename();
  const std::string next =
      fmt::format("{}_{:05}.weights.h5", own.substr(0, own.rfind(".weights.json")), groups.size());
  if (!groups.contains(next) && is_present(index.parent_path() / next))
    result.notes.push_back(fmt::format(
        "{} does not list {}; either its save did not finish, or that shard is left from an earlier one", own,
        next));
  return result;
}

bool has_keras_index(const FolderListing& folder) {
  return std::ranges::any_of(folder.files,
                             [](const std::string& name) { return name.ends_with(".weights.json"); });
}

Checkpoint read_keras_indexes(const FolderListing& folder) {
  Checkpoint result;
  for (const std::string& name : folder.files) {
    if (name.ends_with(".weights.json") && is_keras_index(folder.path / name))
      result.take(read_keras_shards(folder.path / name), name, name);
  }
  return result;
}

}  // namespace ckptcheck
