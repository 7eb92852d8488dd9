#include "harness/formats/torch.h"

#include <set>

#include "harness/formats/pickle/torch.h"

namespace ckptcheck {
namespace {

using pickle::Pickle;

constexpr std::string_view kPickleMember = "data.pkl";

// The folder in which the members lie: the file's name when it was saved.
std::optional<std::string> inner_folder(const ZipArchive& archive) {
  for (const auto& [name, member] : archive.members) {
    const std::size_t slash = name.find('/');
    if (name.substr(slash + 1) == kPickleMember) return name.substr(0, slash + 1);
  }
  return std::nullopt;
}

bool is_bookkeeping(std::string_view name) {
  return name == kPickleMember || name == "byteorder" || name == "version" || name.starts_with('.');
}

// The storages follow the pickles, each after its count of elements.
std::map<std::string, Region> read_legacy_storages(const Pickle& object, const Pickle& keys, Cursor& cursor) {
  std::map<std::string, DType> types;
  for (const pickle::Object& each : object.objects) {
    if (const auto id = pickle::storage_id(each)) types.emplace(id->key, id->dtype);
  }
  std::map<std::string, Region> storages;
  for (const pickle::Object* key : keys.root->items) {
    const auto type = types.find(key->string());
    const auto elements = cursor.number<std::int64_t>();
    const auto size = type != types.end() ? checked_byte_size(type->second, {elements}) : std::nullopt;
    if (!size) throw pickle::Malformed(fmt::format("storage {} has no type or no size", key->string()));
    storages[key->string()] = cursor.region().part(cursor.position(), *size, "a storage");
    cursor.skip(*size);
  }
  return storages;
}

Tensor open_embedded(const Region& file);

Checkpoint read_legacy(const Region& file, bool is_embedded) {
  std::uint64_t offset = 0;
  // The magic number, the format's version and the saver's platform, which does not affect the bytes.
  for (int skipped = 0; skipped < 3; ++skipped) offset = pickle::parse(file, offset).end;
  const Pickle object = pickle::parse(file, offset);
  const Pickle keys = pickle::parse(file, object.end);
  Cursor cursor(file, keys.end, "a storage");
  std::map<std::string, Region> storages;
  try {
    storages = read_legacy_storages(object, keys, cursor);
  } catch (const pickle::Malformed& error) {
    file.fail(cursor.position(), fmt::format("{}; the file is corrupt", error.what()));
  }
  const auto find = [&](const std::string& key) {
    if (!storages.contains(key))
      throw pickle::Malformed(fmt::format("storage {} is missing; the file is corrupt", key));
    return storages.at(key);
  };
  Checkpoint checkpoint =
      checkpoint_of(object, torch_rebuilder(object, {find, is_embedded ? nullptr : open_embedded}));
  checkpoint.format = "torch legacy";
  if (cursor.left() > 0)
    add_distinct(checkpoint.tree, "__rest__", file.part(cursor.position(), cursor.left(), "").opaque());
  return checkpoint;
}

Tensor open_embedded(const Region& file) {
  const Tree tree = read_legacy(file, true).tree;
  const Tensor* storage = find_tensor(tree, "");
  if (storage == nullptr || tree.size() != 1)
    throw pickle::Malformed("a pickled storage holds something else");
  return *storage;
}

}  // namespace

bool is_torch_zip(const ZipArchive& archive) { return inner_folder(archive).has_value(); }

Checkpoint read_torch_zip(const Region& file, ZipArchive archive) {
  const std::string folder = *inner_folder(archive);
  const auto& members = archive.members;
  if (members.contains(folder + "constants.pkl")) throw UnreadFormat(file.name, "a TorchScript archive");
  std::set<std::string> reached;
  const auto find = [&](const std::string& key) {
    const std::string name = fmt::format("{}data/{}", folder, key);
    if (!members.contains(name))
      throw pickle::Malformed(fmt::format("the archive has no member \"{}\"; the file is corrupt", name));
    return members.at(*reached.insert(name).first);
  };
  const auto order = members.find(folder + "byteorder");
  const std::string byte_order = order != members.end() ? order->second.start(16) : "little";
  if (byte_order != "little" && byte_order != "big")
    order->second.fail(0, "is neither little nor big; the file is corrupt");
  const Pickle object = pickle::parse(members.at(folder + std::string(kPickleMember)), 0);
  if (object.end != object.file.size)
    object.file.fail(object.end, "the pickle stops before its end; the file is corrupt");
  pickle::Storages storages{find, open_embedded, byte_order == "big"};
  storages.is_unwritten = [&](const std::string& key) {
    return !archive.unwritten.empty() && archive.unwritten.contains(fmt::format("{}data/{}", folder, key));
  };
  Checkpoint checkpoint = checkpoint_of(object, torch_rebuilder(object, std::move(storages)));
  checkpoint.format = "torch zip";
  checkpoint.checks = std::move(archive.checks);
  // What no key reaches is kept as bytes, such as members that were added.
  for (const auto& [name, member] : members) {
    const std::string inner = name.starts_with(folder) ? name.substr(folder.size()) : name;
    if (!reached.contains(name) && !is_bookkeeping(inner))
      add_distinct(checkpoint.tree, join_key("__archive__", inner), member.opaque());
  }
  return checkpoint;
}

bool looks_like_legacy_torch(std::string_view first_bytes) {
  const std::string_view head = first_bytes.substr(0, 32);
  return (head.starts_with('\x80') &&
          head.find("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != std::string_view::npos) ||
         head.starts_with("L119547037146038801333356L");
}

Checkpoint read_legacy_torch(const Region& file) { return read_legacy(file, false); }

Checkpoint read_pickles(const Region& file) {
  Checkpoint checkpoint{"pickle"};
  for (std::uint64_t offset = 0, index = 0; offset < file.size; ++index) {
    const Pickle object = pickle::parse(file, offset);
    offset = object.end;
    const bool alone = index == 0 && offset == file.size;
    checkpoint.take(checkpoint_of(object, torch_rebuilder(object, {.open_embedded = open_embedded})),
                    alone ? "" : std::to_string(index), "");
  }
  return checkpoint;
}

}  // namespace ckptcheck
