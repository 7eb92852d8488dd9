#include "harness/formats/manifest.h"

#include "harness/formats/hash.h"
#include "harness/formats/json.h"
#include "harness/formats/store.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kFormat = "ckptcheck-checkpoint";
constexpr int kVersion = 1;

}  // namespace

bool is_sealed(const fs::path& folder) {
  const fs::path path = folder / kManifestFile;
  return entry_at(path).kind == StoreEntry::Kind::kFile && read_file(path).find(kFormat) != std::string::npos;
}

Manifest read_manifest(const fs::path& folder) {
  const fs::path path = folder / kManifestFile;
  if (!is_present(path)) {
    throw Error("{}: the file is missing, so this is not a complete checkpoint", path.string());
  }
  const Value value = read_json(path);
  const Node root(value, path.string());
  root.at("format").one_of({std::string(kFormat)});
  if (const Node version = root.at("version"); version.integer() != kVersion) {
    version.fail(fmt::format("this release reads format version {}, not {}", kVersion, version.integer()));
  }
  Manifest manifest;
  for (const Node& file : root.at("files").fields()) {
    manifest[file.key()] = {static_cast<std::uint64_t>(file.at("bytes").integer(0)), file.at("xxh3").text()};
  }
  return manifest;
}

std::string manifest_text(const Manifest& manifest) {
  Value files = Value::Table{};
  for (const auto& [name, checksum] : manifest) {
    files[name] = Value::Table{{"bytes", checksum.bytes}, {"xxh3", checksum.xxh3}};
  }
  // No final newline: the manifest has no checksum of its own, and this way every truncation breaks it.
  return to_json(Value::Table{{"format", kFormat}, {"version", kVersion}, {"files", files}}, 2);
}

Checksum checksum_of(const fs::path& file) {
  const Tensor bytes = file_bytes(file);
  return {bytes.byte_size(), hash_of_file(bytes)};
}

void verify_file(const fs::path& folder, const Manifest& manifest, const std::string& name) {
  const std::string path = (folder / name).string();
  const auto listed = manifest.find(name);
  if (listed == manifest.end()) throw Error("{}: {} does not list it", path, kManifestFile);
  if (!is_present(path)) throw Error("{}: the file is missing, although {} lists it", path, kManifestFile);
  const Checksum& expected = listed->second;
  const Checksum found = checksum_of(path);
  if (found.bytes != expected.bytes) {
    throw Error("{}: has {} bytes, but {} says {}; the file is {}", path, found.bytes, kManifestFile,
                expected.bytes, found.bytes < expected.bytes ? "truncated" : "corrupt");
  }
  if (found.xxh3 != expected.xxh3) {
    throw Error("{}: has checksum {}, but {} says {}; the file is corrupt", path, found.xxh3, kManifestFile,
                expected.xxh3);
  }
}

}  // namespace ckptcheck
