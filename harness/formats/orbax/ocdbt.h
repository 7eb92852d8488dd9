#pragma once

#include <map>

#include "harness/formats/region.h"

// TensorStore's OCDBT: a key-value store in a folder, as a B+tree whose nodes lie in log files.
namespace ckptcheck {

inline constexpr const char* kOcdbtManifest = "manifest.ocdbt";

// A store's values by key. Each is named after the file that holds it.
using StoredValues = std::map<std::string, Region, std::less<>>;

// The newest version of the store. Every node's checksum is verified, and every value lies inside its file.
StoredValues read_ocdbt(const fs::path& folder);

// Whether the name is that of manifest.ocdbt, or of one of the numbered manifests beside it.
bool is_ocdbt_manifest(std::string_view name);

// The bytes without the CRC-32C that ends them. Throws an Error if that does not hold.
std::string without_crc32c(const Region& bytes, std::string_view what);

}  // namespace ckptcheck
