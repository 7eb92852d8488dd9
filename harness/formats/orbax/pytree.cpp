#include "harness/formats/orbax/pytree.h"

#include <set>

#include "harness/formats/json.h"
#include "harness/formats/open.h"
#include "harness/formats/orbax/zarr.h"
#include "harness/formats/store.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

constexpr const char* kTreeFile = "_METADATA";
constexpr const char* kStringsFile = "_strings.json";
constexpr const char* kShardingFile = "_sharding";
constexpr const char* kAggregateFile = "checkpoint";  // where older releases kept small values

bool holds_ocdbt_data(const std::string& folder) {
  return any_glob_matches({"d", "ocdbt.process_*", "ocdbt_data", "ocdbt_meta"}, folder);
}

bool has_process_folders(const FolderListing& folder) {
  return std::ranges::any_of(folder.folders,
                             [](const std::string& name) { return name.starts_with("ocdbt.process_"); });
}

void add_file(Checkpoint& result, const fs::path& folder, const std::string& name, const char* format) {
  result.files.push_back({name, format, entry_at(folder / name).size});
}

// Lists the files under a subfolder as read, and puts them in `store` if there is one.
void add_files_under(Checkpoint& result, const fs::path& folder, const std::string& inner, const char* format,
                     StoredValues* store = nullptr) {
  for (const fs::path& file : files_under(inner.empty() ? folder : folder / inner)) {
    const std::string name = join_key(inner, file.generic_string());
    add_file(result, folder, name, format);
    if (store != nullptr) store->emplace(name, Region::of_file(folder / name));
  }
}

// Nothing in a store is passed over, whether or not a tree names it.
void add_the_rest(Tree& tree, ZarrReader& zarr, const StoredValues& store) {
  for (const std::string& path : zarr.arrays()) {
    if (auto array = zarr.take(path)) add_array(tree, path, array->type, std::move(array->tensor));
  }
  for (const auto& [key, value] : store) add_distinct(tree, key, value.opaque());
}

std::optional<Value> empty_value(const std::string& type) {
  if (type == "None" || type == "NamedTuple") return Value();
  if (type == "Dict") return Value::Table{};
  if (type == "List" || type == "Tuple") return Value::List{};
  return std::nullopt;
}

class PytreeReader {
 public:
  explicit PytreeReader(const FolderListing& folder) : folder_(folder), name_(folder.path.string()) {}

  Checkpoint read() && {
    const bool has_tree = contains(folder_.files, kTreeFile);
    if (!has_tree && !contains(folder_.files, kAggregateFile) &&
        (contains(folder_.files, kShardingFile) || has_process_folders(folder_)))
      lacks(kTreeFile);
    const Value metadata = has_tree ? take_json(kTreeFile) : Value(Value::Table{});
    const Node root(metadata, (folder_.path / kTreeFile).string());
    if (contains(folder_.files, kStringsFile)) strings_ = take_json(kStringsFile);
    // How the arrays lay on the devices is no part of their values.
    if (contains(folder_.files, kShardingFile)) take_json(kShardingFile);
    if (contains(folder_.folders, "array_metadatas"))
      add_files_under(result_, folder_.path, "array_metadatas", "JSON");
    is_ocdbt_ =
        contains(folder_.files, kOcdbtManifest) || has_process_folders(folder_) || root.flag_at("use_ocdbt");

    ZarrReader zarr(store_, name_, root.flag_at("store_array_data_equal_to_fill_value"));
    const std::vector<Node> entries = has_tree ? root.at("tree_metadata").fields() : std::vector<Node>{};
    if (is_ocdbt_) open_ocdbt();
    for (const Node& entry : entries) read_entry(entry, zarr);
    add_the_rest(result_.tree, zarr, store_);
    if (const Value* custom = metadata.find("custom_metadata"); custom != nullptr && !custom->is_null())
      add_distinct_values(result_.tree, join_key(kTreeFile, "custom_metadata"), *custom);
    result_.format = has_tree ? "Orbax" : "OCDBT";
    return std::move(result_);
  }

 private:
  [[noreturn]] void lacks(const std::string& file) const {
    throw Error("{}: the file is missing, so the Orbax checkpoint is incomplete; its save did not finish",
                (folder_.path / file).string());
  }

  Value take_json(const char* name) {
    require_content(Region::of_file(folder_.path / name));
    add_file(result_, folder_.path, name, "JSON");
    return read_json(folder_.path / name);
  }

  // A tree with no array has no store.
  void open_ocdbt() {
    if (!contains(folder_.files, kOcdbtManifest)) {
      if (has_process_folders(folder_)) lacks(kOcdbtManifest);
      return;
    }
    require_content(Region::of_file(folder_.path / kOcdbtManifest));
    store_ = read_ocdbt(folder_.path);
    for (const std::string& name : folder_.files) {
      if (!is_ocdbt_manifest(name)) continue;
      add_file(result_, folder_.path, name, "OCDBT manifest");
      result_.files.back().has_checksums = true;
    }
    for (const std::string& name : folder_.folders) {
      if (holds_ocdbt_data(name)) add_files_under(result_, folder_.path, name, "OCDBT data");
    }
  }

  // An array's stored name joins its path with dots, which a key may contain too.
  void read_entry(const Node& entry, ZarrReader& zarr) {
    Words path;
    std::string key;
    for (const Node& part : entry.at("key_metadata").items()) {
      path.push_back(part.at("key").text());
      key = join_key(key, path.back());
    }
    const std::string stored = join(path, ".");
    const Node about = entry.at("value_metadata");
    const std::string type = about.at("value_type").text();
    if (about.flag_at("skip_deserialize") && contains(folder_.files, kAggregateFile)) return;
    if (auto empty = empty_value(type)) return add_distinct(result_.tree, key, std::move(*empty));
    if (about.flag_at("skip_deserialize") && type != "placeholder") lacks(kAggregateFile);
    if (type == "string") return add_distinct_values(result_.tree, key, string_at(stored));

    if (!is_ocdbt_) open_array_folder(stored);
    if (auto array = zarr.take(stored)) {
      if (type == "scalar" && array->type.foreign.empty())
        return add_distinct(result_.tree, key, as_scalar(std::move(array->tensor)));
      return add_array(result_.tree, key, array->type, std::move(array->tensor));
    }
    if (contains({"jax.Array", "np.ndarray", "scalar"}, type)) {
      if (is_ocdbt_ && !contains(folder_.files, kOcdbtManifest)) lacks(kOcdbtManifest);
      throw Error("{}: the array {} is missing, although {} lists it", name_, stored, kTreeFile);
    }
    // A handler of the user's own wrote it, in files that are then read like any others.
    add_distinct(result_.tree, join_key(key, "__handler__"), Value(type));
  }

  void open_array_folder(const std::string& stored) {
    const fs::path inner = fs::path(stored).lexically_normal();
    if (stored.empty() || inner != stored ||
        !std::ranges::binary_search(folder_.folders, inner.begin()->native()))
      return;
    const fs::path path = folder_.path / inner;
    if ((is_present(path / ".zarray") || is_present(path / "zarr.json")) && opened_.insert(stored).second)
      add_files_under(result_, folder_.path, stored, "Zarr", &store_);
  }

  // Its name is a JSON pointer.
  const Value& string_at(const std::string& stored) const {
    if (!contains(folder_.files, kStringsFile)) lacks(kStringsFile);
    const Value* value = &strings_;
    for (std::string_view part : split_after(stored, "/")) {
      if (part.ends_with('/')) part.remove_suffix(1);
      value = value->find(replaced(replaced(std::string(part), "~1", "/"), "~0", "~"));
      if (value == nullptr)
        throw Error("{}: the string {} is missing, although {} lists it",
                    (folder_.path / kStringsFile).string(), stored, kTreeFile);
    }
    return *value;
  }

  const FolderListing& folder_;
  std::string name_;
  Checkpoint result_;
  StoredValues store_;
  Value strings_;
  std::set<std::string> opened_;
  bool is_ocdbt_ = false;
};

}  // namespace

bool is_orbax_pytree(const FolderListing& folder) {
  return contains(folder.files, kTreeFile) || contains(folder.files, kOcdbtManifest) ||
         contains(folder.files, kShardingFile) || has_process_folders(folder);
}

Checkpoint read_orbax_pytree(const FolderListing& folder) {
  Checkpoint result = PytreeReader(folder).read();
  result.require_proportionate();
  return result;
}

bool is_zarr_array(const FolderListing& folder) {
  if (contains(folder.files, ".zarray")) return true;
  if (!contains(folder.files, "zarr.json")) return false;
  const Value description = read_json(folder.path / "zarr.json");
  return description.find("node_type") != nullptr && *description.find("node_type") == Value("array");
}

Checkpoint read_zarr_array(const FolderListing& folder) {
  Checkpoint result{"Zarr"};
  StoredValues store;
  add_files_under(result, folder.path, "", "Zarr", &store);
  ZarrReader zarr(store, folder.path.string(), false);
  add_the_rest(result.tree, zarr, store);
  result.require_proportionate();
  return result;
}

}  // namespace ckptcheck
