#include "harness/formats/folder.h"

#include <set>
#include <utility>

#include "harness/formats/dcp.h"
#include "harness/formats/json.h"
#include "harness/formats/keras/keras.h"
#include "harness/formats/manifest.h"
#include "harness/formats/model_files.h"
#include "harness/formats/open.h"
#include "harness/formats/orbax/commit.h"
#include "harness/formats/orbax/pytree.h"
#include "harness/formats/ranks/layouts.h"
#include "harness/formats/shards.h"
#include "harness/formats/store.h"
#include "harness/formats/unparsed.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// As a tree, a vocabulary would take twenty times its size in memory.
constexpr std::uint64_t kLargestParsedVocabulary = std::uint64_t{256} << 10U;

bool is_dcp(const FolderListing& folder) {
  if (!contains(folder.files, kDcpMetadata)) return false;
  return std::ranges::any_of(folder.files,
                             [](const std::string& name) { return name.ends_with(".distcp"); }) ||
         Region::of_file(folder.path / kDcpMetadata).start(128).find("torch.distributed") !=
             std::string::npos;
}

// Each is offered what those before it have left.
constexpr std::array<FolderFormat, 6> kFolderFormats{{
    {is_dcp, [](const FolderListing& folder) { return read_dcp(folder.path); }},
    {has_orbax_commit_files, read_orbax_commit},
    {is_orbax_pytree, read_orbax_pytree},
    {is_zarr_array, read_zarr_array},
    {is_keras_folder, read_keras_folder},
    {has_keras_index, read_keras_indexes},
}};

// A config.json that is damaged is reported when it is read as one of the folder's files.
Value config_in(const fs::path& folder) {
  try {
    return read_json(folder / "config.json");
  } catch (const Error&) {
    return {};
  }
}

// The file or index that from_pretrained takes the folder's weights from; empty if there is none.
std::string loaded_weights(const fs::path& folder, const Words& files) {
  const Words ordered = in_load_order(files);
  const auto first_of = [&](std::string_view start) {
    const auto found = std::find_if(ordered.begin(), ordered.end(),
                                    [&](const std::string& name) { return name.starts_with(start); });
    return found != ordered.end() ? *found : ordered.empty() ? "" : ordered.front();
  };
  // Without a config.json, an adapter's base model comes from elsewhere.
  if (!contains(files, "config.json"))
    return first_of(contains(files, "adapter_config.json") ? "adapter" : "");
  const Value config = config_in(folder);
  if (const Value* named = config.find("transformers_weights");
      named != nullptr && named->as<std::string>() != nullptr) {
    const fs::path path = named_file(folder / "config.json", *named->as<std::string>());
    return path.lexically_relative(folder).generic_string();
  }
  return first_of(config.find("_diffusers_version") != nullptr ? "diffusion" : "");
}

class FolderReader {
 public:
  FolderReader(const fs::path& root, const std::set<std::string>& except) : root_(root), except_(except) {}

  Checkpoint read() {
    if (is_uncommitted_orbax_name(resolved_path(root_).filename().native())) refuse_uncommitted_orbax(root_);
    visit("");
    if (result_.files.empty() && uncommitted_) refuse_uncommitted_orbax(*uncommitted_);
    if (result_.files.empty())
      throw Error("{}: the folder holds no file; its save did not start or finish", root_.string());
    std::sort(result_.files.begin(), result_.files.end(),
              [](const auto& a, const auto& b) { return a.name < b.name; });
    return std::move(result_);
  }

 private:
  void visit(const std::string& relative) {
    const fs::path folder = relative.empty() ? root_ : root_ / relative;
    if (!above_.insert(resolved_path(folder)).second)
      throw Error("{}: links to a folder above itself", folder.string());
    FolderListing listing{folder};
    Words& files = listing.files;
    Words& folders = listing.folders;
    for (const StoreEntry& entry : list_folder(folder)) {
      const std::string name = entry.path.filename();
      if (except_.contains(join_key(relative, name))) continue;
      if (entry.is_link && entry.kind == StoreEntry::Kind::kMissing) {
        add_broken_link(entry.path, join_key(relative, name));
        continue;
      }
      (entry.kind == StoreEntry::Kind::kFolder ? folders : files).push_back(name);
    }
    std::sort(files.begin(), files.end());
    std::sort(folders.begin(), folders.end());
    refuse_foreign(folder, files);
    if (files.empty() && folders.empty()) result_.empty_folders.push_back(relative);

    const std::size_t before = result_.files.size();
    const Words all = files;
    std::erase_if(files, [&](const std::string& name) { return is_taken(relative, name); });
    const bool has_own_keys = read_folder_formats(listing, relative);
    read_sets(folder, relative, files, has_own_keys);
    require_numbered_shards(folder, all);
    for (const std::string& name : files) {
      if (!is_taken(relative, name)) read_file_in(folder / name, join_key(relative, name));
    }
    if (is_sealed(folder)) add_seal(folder, relative, before);
    for (const std::string& name : folders) {
      const std::string inner = join_key(relative, name);
      if (name == ".git" || (name == "huggingface" && folder.filename() == ".cache")) {
        result_.notes.push_back(fmt::format("{}/ belongs to a download tool, and is left out", inner));
      } else if (is_uncommitted_orbax_name(name)) {
        uncommitted_ = folder / name;
        result_.empty_folders.push_back(inner);
        result_.notes.push_back(
            fmt::format("{}/ is an Orbax save that was never committed, and is left out", inner));
      } else {
        visit(inner);
      }
    }
    above_.erase(resolved_path(folder));
  }

  // Loggers leave links to files that are gone.
  void add_broken_link(const fs::path& link, const std::string& name) {
    const std::string target = fs::read_symlink(link).string();
    if (link.extension() != ".log" && !link.filename().string().starts_with("latest-run") &&
        !any_glob_matches({"wandb/*", "*/wandb/*"}, name))
      throw Error("{}: links to {}, which is missing", link.string(), target);
    add_distinct(result_.tree, name, Value(fmt::format("<broken link to {}>", target)));
  }

  static void refuse_foreign(const fs::path& folder, const Words& files) {
    if (contains(files, kDcpMetadata)) return;
    if (contains(files, "__0.metadata"))
      throw UnreadFormat(folder.string(), "a distributed checkpoint with metadata for each rank");
    if (std::any_of(files.begin(), files.end(),
                    [](const std::string& name) { return name.ends_with(".distcp"); })) {
      throw Error(
          "{}: the file is missing, so the distributed checkpoint is incomplete; its save did not finish",
          (folder / kDcpMetadata).string());
    }
  }

  bool is_taken(const std::string& relative, const std::string& name) const {
    return taken_.contains(join_key(relative, name));
  }

  // `name` starts its keys, unless they are the folder's own.
  void add_set(Checkpoint set, const std::string& relative, const std::string& name) {
    std::erase_if(set.files, [&](CheckpointFile& file) {
      return !taken_.insert(file.name = join_key(relative, file.name)).second;
    });
    if (name.empty() && relative.empty() && !set.format.empty()) result_.format = set.format;
    result_.take(std::move(set), join_key(relative, name), join_key(relative, name));
  }

  // Returns whether one of them gave the folder keys of its own.
  bool read_folder_formats(FolderListing& listing, const std::string& relative) {
    bool has_own_keys = false;
    for (const FolderFormat& format : kFolderFormats) {
      if (!format.detect(listing)) continue;
      Checkpoint set = format.read(listing);
      has_own_keys = has_own_keys || !set.format.empty();
      add_set(std::move(set), relative, "");
      std::erase_if(listing.files, [&](const std::string& name) { return is_taken(relative, name); });
    }
    return has_own_keys;
  }

  // What a loader takes has the folder's own keys, and any other set lies under its index's name. A single
  // file keeps its name too, if that name alone tells that it is the one.
  void read_sets(const fs::path& folder, const std::string& relative, Words files, bool has_own_keys) {
    const std::string loaded = loaded_weights(folder, files);
    const Words ordered = in_load_order(files);
    const auto add = [&](Checkpoint set, const std::string& name) {
      add_set(std::move(set), relative, name);
    };
    const bool is_sharded = !loaded.empty() && is_shard_index(folder / loaded);
    if (is_sharded || (!loaded.empty() && (ordered.empty() || loaded != ordered.front()))) {
      add(is_sharded ? read_shards(folder / loaded) : open_file(folder / loaded, loaded),
          std::exchange(has_own_keys, true) ? loaded : "");
    }
    has_own_keys = has_own_keys || (!loaded.empty() && !is_adapter_file(loaded));

    std::stable_partition(files.begin(), files.end(),
                          [](const std::string& name) { return name.ends_with(".safetensors.index.json"); });
    for (const std::string& name : files) {
      if (name == loaded) continue;
      if (is_shard_index(folder / name)) {
        const bool is_replaced =
            (is_weights_file(name) && has_own_keys) ||
            (name.ends_with(".index.json") && contains(files, name.substr(0, name.rfind(".index.json"))));
        if (is_replaced && is_stale_index(folder / name)) {
          result_.notes.push_back(
              fmt::format("{} is left from an earlier, sharded save", join_key(relative, name)));
          continue;
        }
        add(read_shards(folder / name), std::exchange(has_own_keys, true) ? name : "");
      }
      if (are_alternatives(loaded, name)) add_rival(folder, relative, loaded, name);
    }
  }

  void add_rival(const fs::path& folder, const std::string& relative, const std::string& loaded,
                 const std::string& ignored) {
    // A file with no tensor leaves no key, so its rival would be taken for the weights.
    if (!is_shard_index(folder / loaded) && open_file(folder / loaded, loaded).tree.empty())
      throw Error("{}: holds no tensor, but a loader takes it and not {}", (folder / loaded).string(),
                  ignored);
    result_.rivals.push_back({folder / loaded, folder / ignored});
    result_.notes.push_back(
        fmt::format("a loader takes {}, and does not read {}", join_key(relative, loaded), ignored));
  }

  void read_file_in(const fs::path& path, const std::string& name) {
    const auto as_bytes = [&](std::string_view format, bool unread) {
      const Region file = Region::of_file(path);
      return Checkpoint{.tree = {{"", file.opaque()}},
                        .files = {{name, std::string(format), file.size, false, unread}}};
    };
    const std::string base = path.filename().string();
    if (any_glob_matches({"tokenizer.json", "vocab.json"}, base) &&
        entry_at(path).size > kLargestParsedVocabulary) {
      result_.checks.push_back({entry_at(path).size, [path] { read_json(path); }, false});
      return result_.take(as_bytes(kBytesFormat, false), name, name);
    }
    if (base.ends_with(".distcp")) {
      if (entry_at(path).size > 0)
        result_.notes.push_back(
            fmt::format("{} is not listed in {}; it may be left from an earlier save", name, kDcpMetadata));
      // A rank that had nothing to write leaves an empty file.
      Checkpoint bytes = as_bytes(kBytesFormat, false);
      if (bytes.files[0].bytes == 0) bytes.tree.clear();
      bytes.files[0].unused = true;
      return result_.take(std::move(bytes), name, name);
    }
    if (glob_matches("*-00001-of-*[0-9].safetensors", base) || glob_matches("*-00001-of-*[0-9].bin", base))
      result_.notes.push_back(
          fmt::format("no index lists {}; if its save did not finish, a loader will not find it", name));
    Checkpoint file;
    try {
      file = open_file(path, name);
    } catch (const UnreadFormat& error) {
      file = as_bytes(error.format, true);
    }
    CheckpointFile& entry = file.files[0];
    entry.unlisted = is_named_like_a_shard(base);
    if (entry.unread || entry.format == kBytesFormat) {
      entry.suspect = may_hold_state(Region::of_file(path), entry);
      if (has_weights_suffix(base))
        file.checks.push_back({0, [path] { require_content(Region::of_file(path)); }, false});
    }
    result_.take(std::move(file), name, name);
  }

  void add_seal(const fs::path& folder, const std::string& relative, std::size_t first_file) {
    const Manifest manifest = read_manifest(folder);
    for (const auto& [name, checksum] : manifest) {
      named_file(folder / kManifestFile, name);
      result_.checks.push_back({checksum.bytes, [folder, listed = Manifest{{name, checksum}}] {
                                  verify_file(folder, listed, listed.begin()->first);
                                }});
    }
    for (CheckpointFile& file : std::span(result_.files).subspan(first_file)) {
      if (manifest.contains(file.name.substr(relative.empty() ? 0 : relative.size() + 1)))
        file.has_checksums = true;
    }
  }

  const fs::path& root_;
  const std::set<std::string>& except_;
  Checkpoint result_{.format = "folder", .folder = root_, .is_folder = true};
  std::set<fs::path> above_;
  std::set<std::string> taken_;  // the files that a set has read
  std::optional<fs::path> uncommitted_;
};

}  // namespace

Checkpoint open_folder(const fs::path& folder, const std::set<std::string>& except) {
  return with_ranks_joined(FolderReader(folder, except).read());
}

}  // namespace ckptcheck
