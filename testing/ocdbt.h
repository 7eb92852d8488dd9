#pragma once

#include "harness/formats/file.h"

// Writes the parts of an OCDBT store around content that a test supplies.
namespace ckptcheck {

std::string varint(std::uint64_t number);

// With the header and the checksum. `is_zstd` says how the body is already encoded.
std::string ocdbt_manifest(std::string_view body);
std::string ocdbt_node(std::string_view body, bool is_zstd = false);

// The body of a manifest or a node that TensorStore compressed.
std::string ocdbt_body(const fs::path& file);

// Writes d/root, and a manifest whose only version has that node as its root.
void write_ocdbt(const fs::path& folder, const std::string& root, std::uint8_t height, std::uint64_t keys);

// A Zstandard frame of `size` bytes that all have one value.
std::string zstd_run(char value, std::uint64_t size);

}  // namespace ckptcheck
