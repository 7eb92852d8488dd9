#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "harness/formats/json.h"
#include "harness/formats/pickle/object.h"
#include "harness/formats/ranks/layouts.h"
#include "harness/formats/ranks/merge.h"
#include "harness/formats/ranks/placement.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kMetadata = "metadata.pkl";
constexpr std::int64_t kMostRanks = 1'000'000;

using Files = std::map<std::int64_t, std::string>;

// The file has been walked already, so only a cycle could make this large.
Value plain_value(const pickle::Object& object, std::set<const pickle::Object*>& open) {
  using Kind = pickle::Object::Kind;
  if ((object.kind != Kind::kList && object.kind != Kind::kDict) || !open.insert(&object).second)
    return object.value;
  Value::List list;
  Value::Table table;
  for (const pickle::Object* item : object.items) list.push_back(plain_value(*item, open));
  for (const auto& [key, held] : object.entries)
    table.push_back({key->is_string() ? key->string() : key->value.show(), plain_value(*held, open)});
  open.erase(&object);
  return object.kind == Kind::kList ? Value(std::move(list)) : Value(std::move(table));
}

Shape shape_of(const Node& list) {
  Shape shape;
  for (const Node& size : list.items()) shape.push_back(size.integer(0));
  return shape;
}

// Nothing for a placement that we do not know.
std::optional<ShardPlace> place_of(const Node& tensor, std::int64_t rank) {
  const Shape sizes = shape_of(tensor.at("mesh_spec").at("mesh_shape"));
  const Value::List* ranks = tensor.at("mesh_spec").at("mesh_data").value().as<Value::List>();
  const std::vector<Node> placements = tensor.at("placements").items();
  if (ranks == nullptr || !checked_byte_size(DType::kU8, sizes) || placements.size() != sizes.size() ||
      Tensor{DType::kU8, sizes}.elements() != ranks->size())
    tensor.fail("its mesh does not fit its placements");
  std::int64_t index = std::ranges::find(*ranks, Value(rank)) - ranks->begin();
  if (index == std::ssize(*ranks)) return std::nullopt;
  std::vector<MeshCut> cuts;
  for (std::size_t dim = sizes.size(); dim-- > 0; index /= sizes[dim]) {
    const std::string kind = placements[dim].at("type").text();
    if (kind == "Replicate") continue;
    if (kind != "Shard" && kind != "StridedShard") return std::nullopt;
    const auto factor = placements[dim].find("split_factor");
    cuts.insert(cuts.begin(), {sizes[dim], index % sizes[dim], placements[dim].at("dim").integer(),
                               factor ? factor->integer() : 1});
  }
  return place_after(shape_of(tensor.at("global_shape")), cuts);
}

class Joiner {
 public:
  Joiner(Checkpoint& folder, std::string inner)
      : folder_(folder), inner_(std::move(inner)), name_(join_key(inner_, kMetadata)) {
    for (const CheckpointFile& file : folder.files) present_.insert(file.name);
  }

  void run() {
    std::set<const pickle::Object*> open;
    const Value value = plain_value(*pickle::parse(Region::of_file(folder_.folder / name_), 0).root, open);
    const Node metadata(value, (folder_.folder / name_).string());
    ranks_ = metadata.at("world_size").integer(1, kMostRanks);
    bool is_all_joined = true;
    for (const Node& item : metadata.at("metadata").fields()) is_all_joined &= join_listed(item);
    if (!join_unlisted() || !is_all_joined) return;
    take_branch(folder_.tree, name_);
    take_branch(folder_.python_types, name_);
  }

 private:
  Files files_of(const Node& item) {
    Files files;
    Words missing;
    const std::vector<Node> layouts = item.at("rank_to_layout_info").fields();
    if (std::ssize(layouts) != ranks_) item.fail("does not list every rank; the file is corrupt");
    for (const Node& layout : layouts) {
      if (!is_digits(layout.key()) || layout.key().size() > 7) layout.fail("is not a rank");
      const fs::path own = layout.value().is_null() ? fmt::format("{}_{}.pt", item.key(), layout.key())
                                                    : layout.at("file_path").text();
      const std::string name = join_key(inner_, own.lexically_normal().generic_string());
      if (!present_.contains(name)) missing.push_back(name);
      listed_.insert(files[std::stoll(layout.key())] = name);
    }
    if (missing.empty()) return files;
    const Words others(missing.begin() + 1, missing.end());
    throw Error("{}: the shard is missing{}, although {} lists it; the save or its copy did not finish",
                (folder_.folder / missing[0]).string(),
                others.empty() ? "" : fmt::format(" (as well as {})", join_some(others)), kMetadata);
  }

  // A DTensor says where it lies, but in safetensors only its elements are left, under a name with dots.
  bool add_places(const Node& item, const Files& files) {
    for (const Node& path : item.at("nested_path_to_metadata").fields()) {
      Words parts;
      const Value names = parse_json(path.key(), path.place());
      for (const Node& part : Node(names, path.place().file).items())
        parts.push_back(part.value().is_number() ? part.value().show() : part.text());
      for (const Node& group : path.items()) {
        const Node sharding = group.at("sharding_metadata");
        if (sharding.at("type").text() != "DTensorShardingMetadata") return false;
        for (const std::int64_t rank : shape_of(group.at("ranks"))) {
          if (!files.contains(rank)) group.fail("names a rank that has no file");
          if (!files.at(rank).ends_with(".safetensors")) continue;
          const auto place = place_of(sharding.at("data"), rank);
          if (!place) return false;
          if (place->size != place->whole)
            folder_.tree.emplace(join({files.at(rank), join(parts, "."), std::string(kShardEntry)}, "/"),
                                 Value(place->text()));
        }
      }
    }
    return true;
  }

  bool join_listed(const Node& item) {
    const Files files = files_of(item);
    if (!add_places(item, files)) {
      folder_.notes.push_back(
          fmt::format("the files of {} are sharded in a way that we do not know, and are not joined",
                      join_key(inner_, item.key())));
      return false;
    }
    merge_files(folder_, files, join_key(inner_, item.key()));
    return true;
  }

  // An item that cannot be resharded is not in the metadata, and need not have been saved by every rank.
  bool join_unlisted() {
    static const RE2 kName(R"((.+)_(0|[1-9]\d{0,5})\.pt)");
    std::map<std::string, Files> items;
    for (const std::string& name : present_) {
      std::string item;
      std::int64_t rank = 0;
      if (!listed_.contains(name) && fs::path(name).parent_path() == inner_ &&
          RE2::FullMatch(name, kName, &item, &rank) && rank < ranks_)
        items[item][rank] = name;
    }
    const auto partial =
        std::erase_if(items, [&](const auto& item) { return std::ssize(item.second) < ranks_; });
    for (const auto& [item, files] : items) merge_files(folder_, files, item);
    return partial == 0;
  }

  Checkpoint& folder_;
  std::string inner_, name_;
  std::set<std::string> present_, listed_;
  std::int64_t ranks_ = 0;
};

}  // namespace

bool lists_items(const Tree& tree, const std::string& file) {
  const auto version = tree.find(join_key(file, "version"));
  if (version == tree.end() || show(version->second) != "\"2.0\"" ||
      !tree.contains(join_key(file, "world_size")))
    return false;
  const std::string items = join_key(file, "metadata");
  const auto first = tree.lower_bound(items);
  return first != tree.end() && first->first.starts_with(items) &&
         (first->first == items ? show(first->second) == "{}"
                                : first->first.find("/nested_path_to_metadata") != std::string::npos);
}

void join_items(Checkpoint& folder) {
  Words folders;
  for (const CheckpointFile& file : folder.files) {
    const fs::path path = file.name;
    if (path.filename() == kMetadata && lists_items(folder.tree, file.name))
      folders.push_back(path.parent_path().string());
  }
  for (const std::string& inner : folders) Joiner(folder, inner).run();
}

}  // namespace ckptcheck
