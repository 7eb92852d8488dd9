#pragma once

#include <map>
#include <string>

#include "harness/formats/file.h"

namespace ckptcheck {

inline constexpr std::string_view kManifestFile = "manifest.json";

struct Checksum {
  std::uint64_t bytes = 0;
  std::string xxh3;
};

// What seals a reference checkpoint: the checksum of each of its files, by name.
using Manifest = std::map<std::string, Checksum>;

// Whether the folder has a manifest that claims to be ours, whatever its version.
bool is_sealed(const fs::path& folder);

Manifest read_manifest(const fs::path& folder);
std::string manifest_text(const Manifest& manifest);

Checksum checksum_of(const fs::path& file);

// Throws an Error that names the file unless the manifest lists it and it is intact.
void verify_file(const fs::path& folder, const Manifest& manifest, const std::string& name);

}  // namespace ckptcheck
