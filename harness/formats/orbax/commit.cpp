#include "harness/formats/orbax/commit.h"

#include "harness/formats/json.h"
#include "harness/formats/open.h"
#include "harness/formats/store.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

constexpr const char* kStepFile = "_CHECKPOINT_METADATA";
constexpr const char* kCommitFile = "commit_success.txt";
constexpr const char* kVersionMark = "orbax.checkpoint";  // of the interface `v1`

[[noreturn]] void lacks(const fs::path& path, std::string_view what) {
  throw Error("{}: the {} is missing, although {} lists its item; the save or its copy did not finish",
              path.string(), what, kStepFile);
}

// A JSON item's file has no suffix, so nothing else would tell that it must parse.
void read_json_item(Checkpoint& result, const fs::path& folder, const std::string& item) {
  const fs::path inner = item.empty() ? folder : folder / item;
  std::vector<StoreEntry> files = list_folder(inner);
  std::erase_if(files, [](const StoreEntry& entry) {
    return entry.kind != StoreEntry::Kind::kFile ||
           any_glob_matches({kStepFile, kCommitFile, ".*"}, entry.path.filename().native());
  });
  if (files.empty()) lacks(inner / "metadata", "file");
  for (const StoreEntry& file : files) {
    if (files.size() > 1 && file.path.filename() != "metadata") continue;
    const std::string name = join_key(item, file.path.filename().native());
    require_content(Region::of_file(file.path));
    add_distinct_values(result.tree, name, read_json(file.path));
    result.files.push_back({name, "JSON", file.size});
  }
}

// `item` is empty if the folder is the only item.
void read_item(Checkpoint& result, const FolderListing& folder, const std::string& item,
               const std::string& handler) {
  if (!item.empty() && !contains(folder.folders, item)) lacks(folder.path / item, "folder");
  if (any_glob_matches({"orbax.*.JsonCheckpointHandler", "orbax.*.JsonHandler"}, handler))
    return read_json_item(result, folder.path, item);
  const fs::path tree = folder.path / item / "_METADATA";
  if (any_glob_matches(
          {"orbax.*PyTreeCheckpointHandler", "orbax.*.StandardCheckpointHandler", "orbax.*.PyTreeHandler"},
          handler) &&
      !is_present(tree))
    lacks(tree, "file");
}

void read_step_file(Checkpoint& result, const FolderListing& folder) {
  const Region file = Region::of_file(folder.path / kStepFile);
  require_content(file);
  const Value value = read_json(folder.path / kStepFile);
  const Node root(value, file.name);
  const auto is_given = [&](std::string_view key) {
    const auto node = root.find(key);
    return node && !node->value().is_null() && node->value() != Value(Value::Table{});
  };
  // On object stores, Orbax writes a save under its final name, and commits it with this file.
  if (!is_given("commit_timestamp_nsecs") && !contains(folder.files, kCommitFile))
    throw Error("{}: the file is missing, so this Orbax save was never committed",
                (folder.path / kCommitFile).string());
  result.files.push_back({kStepFile, "JSON", file.size});
  for (const char* key : {"custom_metadata", "metrics"}) {
    if (is_given(key)) add_distinct_values(result.tree, join_key(kStepFile, key), root.at(key).value());
  }
  if (!is_given("item_handlers")) return;
  const Node handlers = root.at("item_handlers");
  if (handlers.value().as<std::string>() != nullptr) return read_item(result, folder, "", handlers.text());
  for (const Node& item : handlers.fields()) {
    if (!item.value().is_null()) read_item(result, folder, item.key(), item.text());
  }
}

}  // namespace

bool is_uncommitted_orbax_name(std::string_view name) {
  return name.find(".orbax-checkpoint-tmp") != std::string_view::npos;
}

void refuse_uncommitted_orbax(const fs::path& folder) {
  throw Error("{}: this Orbax save was never committed; it is under way, or its process ended first",
              folder.string());
}

bool has_orbax_commit_files(const FolderListing& folder) {
  return contains(folder.files, kStepFile) || contains(folder.files, kCommitFile);
}

Checkpoint read_orbax_commit(const FolderListing& folder) {
  Checkpoint result;
  if (contains(folder.files, kStepFile)) {
    result.format = "Orbax";
    read_step_file(result, folder);
    if (contains(folder.files, kVersionMark) && entry_at(folder.path / kVersionMark).size == 0)
      result.files.push_back({kVersionMark, "mark"});
  }
  if (contains(folder.files, kCommitFile)) {
    const Region file = Region::of_file(folder.path / kCommitFile);
    if (!result.format.empty() || file.start(64).starts_with("Checkpoint commit was successful"))
      result.files.push_back({kCommitFile, "commit mark", file.size});
  }
  return result;
}

}  // namespace ckptcheck
